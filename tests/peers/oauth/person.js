// Does in Chromium what a person does on the consent page, and prints the URL where that ends.
// The argument is the URL to open. Environment: KEY; SCREENSHOT, a file for a picture of the page.
import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { chromium } from "playwright-core";

const browser = await chromium.launch({
  executablePath: execSync("command -v chromium", { encoding: "utf8" }).trim(),
  args: [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
  ],
});
try {
  // Chromium cannot be given the tests' certificate authority.
  const page = await browser.newPage({ ignoreHTTPSErrors: true });
  page.setDefaultTimeout(120_000);
  const complaints = [];
  page.on("console", (message) => complaints.push(message.text()));
  const give = async (key) => {
    await page.getByLabel("Your key").fill(key);
    await page.getByRole("button", { name: "Allow" }).click();
  };

  await page.goto(process.argv[2]);
  assert.equal(await page.getByRole("heading").innerText(), "Let this client use fake?");
  assert.match(await page.locator("dl").innerText(), /Test client[^]*127\.0\.0\.1/);
  assert.doesNotMatch(complaints.join(), /style/, "the page's own policy lets its style through");
  const protocol = await page.evaluate(() => performance.getEntriesByType("navigation")[0].nextHopProtocol);
  assert.equal(protocol, page.url().startsWith("https:") ? "h2" : "http/1.1");

  await give("mistyped");
  assert.match(await page.getByRole("alert").innerText(), /unknown/);
  if (process.env.SCREENSHOT) await page.screenshot({ path: process.env.SCREENSHOT });
  await give(process.env.KEY);
  await page.waitForURL(/\/callback\?/);
  console.log(page.url());
} finally {
  await browser.close();
}

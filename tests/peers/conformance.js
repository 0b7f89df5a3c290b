// Runs what the official conformance suite requires of a server, and prints each scenario's failures as JSON:
// {"scored": {SCENARIO: [message]}, "unscored": {SCENARIO: [message]}}. Arguments: the URL and the revision.
import { spawnSync } from "node:child_process";
import { existsSync, mkdtempSync, readFileSync, readdirSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { parse } from "yaml";

const [url, revision] = process.argv.slice(2);
const suite = join(import.meta.dirname, "node_modules/@modelcontextprotocol/conformance");
const requirements = parse(readFileSync(join(suite, `requirements/${revision}.yaml`), "utf8"));
const unscored = requirements.not_scored.filter(({ leg }) => leg === "server").map(({ scenario }) => scenario);

// As in the suite's own score, a warning is no failure.
function failures(results, scenario) {
  const folder = readdirSync(results).find((name) => name.replace(/-\d{4}-\d\d-\d\dT.*/, "") === `server-${scenario}`);
  const file = folder && join(results, folder, "checks.json");
  const checks = file && existsSync(file) ? JSON.parse(readFileSync(file, "utf8")) : [];
  if (checks.length === 0) return ["no checks ran"];
  const failed = checks.filter(({ status }) => status === "FAILURE");
  return failed.map((check) => `${check.id}: ${check.errorMessage ?? check.description}`);
}

const results = mkdtempSync(join(tmpdir(), "conformance-"));
try {
  const args = [join(suite, "dist/index.js"), "server", "--url", url, "--requirements", revision, "-o", results];
  const { stderr } = spawnSync(process.execPath, args, { cwd: results, stdio: ["ignore", "ignore", "pipe"] });
  if (readdirSync(results).length === 0) throw new Error(`The suite did not start: ${stderr}`);
  const report = (scenarios) => Object.fromEntries(scenarios.map((name) => [name, failures(results, name)]));
  console.log(JSON.stringify({ scored: report(requirements.server), unscored: report(unscored) }));
} finally {
  rmSync(results, { recursive: true });
}

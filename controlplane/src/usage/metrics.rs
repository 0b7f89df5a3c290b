//! Prometheus metrics. No label names a caller.

use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use toolquay_config::ServerName;
use toolquay_config::usage::{DURATION_BOUNDS, Denial, Outcome, Tally, Usage};

use crate::fleet::Census;

#[derive(Clone, Debug, Default)]
pub(super) struct Metrics {
    /// By server, and then by method and tool.
    tallies: BTreeMap<ServerName, BTreeMap<(String, String), Tally>>,
    denials: BTreeMap<Option<ServerName>, BTreeMap<Denial, u64>>,
}

impl Metrics {
    pub fn add(&mut self, usage: &Usage) {
        for (series, tally) in &usage.tallies {
            let of_server = self.tallies.entry(series.server.clone()).or_default();
            of_server.entry((series.method.clone(), series.tool.clone())).or_default().add(tally);
        }
        for ((server, denial), count) in &usage.denials {
            *self.denials.entry(server.clone()).or_default().entry(*denial).or_default() += count;
        }
    }

    pub fn forget(&mut self, server: &ServerName) {
        self.tallies.remove(server);
        self.denials.remove(&Some(server.clone()));
    }

    pub fn encode(self, census: Census) -> String {
        let (mut registry, mut page) = (Registry::with_prefix("toolquay"), String::new());
        registry.register_collector(Box::new(Scrape(self, census)));
        text::encode(&mut page, &registry).expect("a String takes every write");
        page
    }

    fn series(&self) -> impl Iterator<Item = (Vec<(&str, &str)>, &Tally)> {
        self.tallies.iter().flat_map(|(server, tallies)| {
            tallies.iter().map(|((method, tool), tally)| {
                let mut labels = vec![("server", server.as_str()), ("method", method)];
                labels.extend((!tool.is_empty()).then_some(("tool", tool.as_str())));
                (labels, tally)
            })
        })
    }
}

#[derive(Debug)]
struct Scrape(Metrics, Census);

impl Collector for Scrape {
    fn encode(&self, mut page: DescriptorEncoder) -> fmt::Result {
        let Self(metrics, census) = self;
        let help = "Requests that were let through and have ended.";
        let mut family = page.encode_descriptor("requests", help, None, MetricType::Counter)?;
        for (labels, tally) in metrics.series() {
            for outcome in Outcome::ALL {
                let labels = [&labels[..], &[("outcome", outcome.name())]].concat();
                let count = tally.count(outcome);
                family
                    .encode_family(&labels)?
                    .encode_counter::<NoLabelSet, _, u64>(&count, None)?;
            }
        }

        let (name, help) = ("request_duration_seconds", "From a request's admission to its reply.");
        let mut family = page.encode_descriptor(name, help, None, MetricType::Histogram)?;
        for (labels, Tally { durations, total, .. }) in metrics.series() {
            let bounds = DURATION_BOUNDS.iter().map(|own| own.as_secs_f64()).chain([f64::INFINITY]);
            let (buckets, count) = (Vec::from_iter(bounds.zip(*durations)), durations.iter().sum());
            let mut series = family.encode_family(&labels)?;
            series.encode_histogram::<NoLabelSet>(total.as_secs_f64(), count, &buckets, None)?;
        }

        let help = "Requests that were not let through.";
        let mut family = page.encode_descriptor("denials", help, None, MetricType::Counter)?;
        for (server, denials) in &metrics.denials {
            for (denial, count) in denials {
                let server = server.as_ref().map_or("", ServerName::as_str);
                let labels = [("server", server), ("reason", denial.name())];
                family.encode_family(&labels)?.encode_counter::<NoLabelSet, _, u64>(count, None)?;
            }
        }

        let help = "Processes of each hosted server that has any.";
        let mut family = page.encode_descriptor("instances", help, None, MetricType::Gauge)?;
        for (server, count) in &census.instances {
            family.encode_family(&[("server", server.as_str())])?.encode_gauge(count)?;
        }
        for (name, help, count) in [
            ("servers", "Servers that are declared.", census.servers),
            ("keys", "Keys that are not revoked.", census.keys),
            ("data_planes", "Data planes in other processes that are joined.", census.data_planes),
        ] {
            page.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&count)?;
        }
        Ok(())
    }
}

//! What differs between hosted models, from the table `assets/models.txt`.

use std::str::Split;

use crate::config::{Effort, ModelName, Price};

const TABLE: &str = include_str!("../../assets/models.txt");

/// One model's row of the table.
#[derive(Debug, Clone)]
pub struct KnownModel {
    /// The context window, in tokens.
    pub window: u64,
    /// The most tokens that one reply may have.
    pub output_limit: u64,
    /// The efforts that it takes, from least to most. There are none if it does not reason.
    pub efforts: Option<Vec<Effort>>,
    /// The day on which its vendor stops serving it, if that has been announced.
    pub retires: Option<jiff::civil::Date>,
    price: Price,
    /// The number of input tokens above which a request costs more, and that higher price.
    price_step: Option<(u64, Price)>,
}

impl KnownModel {
    /// Looks a model up, also under the names that gateways and clouds give it, such as
    /// `global.anthropic.claude-sonnet-5-5` or `anthropic/claude-sonnet-5.5`.
    pub fn find(name: &ModelName) -> Option<Self> {
        let wanted = vendors_name(&name.model);
        let mut found = None;
        for row in TABLE.lines().filter(|row| !row.starts_with('#')) {
            let (listed, cells) = row.split_once(' ')?;
            let (provider, model) = listed.split_once('/')?;
            let is_the_model = model == name.model || model.rsplit('/').next() == Some(&wanted);
            if is_the_model && (found.is_none() || provider == name.provider) {
                found = Some(cells);
            }
        }
        Self::parse(found?.split(' '))
    }

    /// Returns the newest of Anthropic's models that an alias such as `opus` or `sonnet[1m]` stands for.
    pub fn latest_of_family(alias: &str) -> Option<&'static str> {
        let family = format!("claude-{}-", alias.split('[').next()?.trim_end_matches("plan"));
        let names =
            TABLE.lines().filter_map(|row| row.strip_prefix("anthropic/")?.split(' ').next());
        let with_version = |name: &'static str| {
            let numbers = name.strip_prefix(&family)?.split('-').map(|number| number.parse().ok());
            Some((numbers.collect::<Option<Vec<u32>>>()?, name))
        };
        names.filter_map(with_version).max().map(|(_, name)| name)
    }

    fn parse(mut cells: Split<'_, char>) -> Option<Self> {
        Some(Self {
            window: cells.next()?.parse().ok()?,
            output_limit: cells.next()?.parse().ok()?,
            efforts: match cells.next()? {
                "?" => None,
                words => Some(words.split(',').filter_map(|word| word.parse().ok()).collect()),
            },
            retires: cells.next()?.parse().ok(),
            price: parse_price(&mut cells)?,
            price_step: cells
                .next()
                .and_then(|step| step.parse().ok())
                .zip(parse_price(&mut cells)),
        })
    }

    /// Returns the price for a request with this many input tokens.
    pub fn price(&self, input_tokens: u64) -> Price {
        match self.price_step {
            Some((step, higher)) if input_tokens > step => higher,
            _ => self.price,
        }
    }

    /// Returns the number of input tokens above which the price rises, if it does.
    pub fn price_step(&self) -> Option<u64> {
        self.price_step.map(|(step, _)| step)
    }

    /// Returns the least effort that the model takes at or above `wanted`, or else its highest. A
    /// model that does not reason takes none.
    pub fn nearest_effort(&self, wanted: Effort) -> Option<Effort> {
        let Some(efforts) = &self.efforts else { return Some(wanted) };
        efforts.iter().find(|effort| **effort >= wanted).or(efforts.last()).copied()
    }
}

fn parse_price(cells: &mut Split<'_, char>) -> Option<Price> {
    let mut next = || cells.next()?.parse().ok();
    Some(Price { input: next()?, cached: next()?, cache_write: next()?, output: next()? })
}

/// Returns a model's name without the region, vendor, variant and date that others add to it.
pub fn vendors_name(model: &str) -> String {
    let mut name = model.rsplit('/').next().unwrap_or(model);
    for vendor in ["anthropic.", "openai."] {
        name = name.rsplit(vendor).next().unwrap_or(name);
    }
    name = name.split(['@', ':', '[']).next().unwrap_or(name);
    // A date such as -20251001 or -2025-10-01 ends the name.
    if let Some((start, date)) = name.split_once("-20")
        && date.len() >= 6
        && date.bytes().take(2).all(|byte| byte.is_ascii_digit())
    {
        name = start;
    }
    if name.starts_with("claude") { name.replace('.', "-") } else { name.into() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::PRESETS;

    fn known(name: &str) -> Option<KnownModel> {
        KnownModel::find(&name.parse().unwrap())
    }

    #[test]
    fn every_row_can_be_read() {
        for row in TABLE.lines().filter(|row| !row.starts_with('#')) {
            assert!(known(row.split(' ').next().unwrap()).is_some(), "{row}");
        }
    }

    #[test]
    fn each_presets_default_model_is_known_and_has_no_date_of_retirement() {
        for preset in PRESETS {
            if let Some(hosted) = &preset.hosted {
                let name = format!("{}/{}", preset.name, hosted.default_model);
                assert_eq!(known(&name).map(|model| model.retires), Some(None), "{name}");
            }
        }
    }

    #[test]
    fn a_request_above_the_price_step_has_its_own_price() {
        let model = known("openai/gpt-5.4").unwrap();
        assert_eq!([272_000, 272_001].map(|tokens| model.price(tokens).input), [2.5, 5.0]);
    }

    #[test]
    fn a_model_is_known_by_the_names_of_gateways_and_clouds() {
        for name in [
            "openrouter/anthropic/claude-haiku-4.5:beta",
            "bedrock/eu.anthropic.claude-haiku-4-5-20251001-v1:0",
            "vertex/claude-haiku-4-5@20251001",
        ] {
            assert_eq!(known(name).map(|model| model.output_limit), Some(64_000), "{name}");
        }
        assert!(known("openai/gpt-5.4-unheard-of").is_none());
    }
}

//! The context windows and prices of hosted models, from `assets/models.txt`.

use crate::config::{ModelName, Price};

/// Returns a model's rows: its context window, the request size above which the row applies, and
/// four prices.
fn rows(name: &ModelName) -> impl Iterator<Item = [f64; 6]> {
    let start = format!("{name} ");
    let lines = include_str!("../../assets/models.txt").lines();
    lines.filter_map(move |line| {
        let cells = line.strip_prefix(&start)?.split(' ');
        cells.filter_map(|cell| cell.parse().ok()).collect::<Vec<f64>>().try_into().ok()
    })
}

/// Returns a known model's context window in tokens.
pub fn window(name: &ModelName) -> Option<u64> {
    rows(name).next().map(|[window, ..]| window as u64)
}

/// Returns a known model's price for a request with this many input tokens.
pub fn price(name: &ModelName, input_tokens: u64) -> Option<Price> {
    let reached = rows(name).filter(|[_, over, ..]| *over == 0.0 || input_tokens as f64 > *over);
    let [_, _, input, cached, cache_write, output] = reached.last()?;
    Some(Price { input, cached, cache_write, output })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_request_has_its_own_price_and_an_unknown_model_none() {
        let input =
            |name: &str, tokens| price(&name.parse().unwrap(), tokens).map(|price| price.input);
        assert_eq!(input("openai/gpt-5.4", 272_000), Some(2.5));
        assert_eq!(input("openai/gpt-5.4", 272_001), Some(5.0));
        assert_eq!(input("openai/gpt-5.4-unheard-of", 1), None);
    }
}

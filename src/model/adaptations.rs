//! Changing a request to suit a server that has rejected one of its parameters, or the order of its
//! messages.

use std::collections::BTreeSet;

/// The parameters that a request can do without. One that is part of another comes first.
const OPTIONAL_PARAMETERS: [&str; 21] = [
    "eager_input_streaming",
    "block_binding",
    "display",
    "summary",
    "cache_control",
    "stream_options",
    "prompt_cache_key",
    "prompt_cache_breakpoint",
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "reasoning_effort",
    "reasoning_content",
    "reasoning_details",
    "extra_content",
    "output_config",
    "include",
    "reasoning",
    "thinking",
    "think",
    "tool_choice",
];
/// A reply with less room than this is of no use.
const MIN_OUTPUT_TOKENS: u64 = 1024;

/// What a model's server has turned out to need. It starts empty, and grows with each rejection.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Adaptations {
    rejected_parameters: BTreeSet<&'static str>,
    /// The most output tokens that the server, or the user's plan, lets a request ask for.
    pub output_limit: Option<u64>,
    /// The size of the conversation, if the output limit was lowered only to fit beside it.
    pub limited_from_bytes: Option<usize>,
    pub rejects_beta_header: bool,
    /// Whether user and assistant messages must alternate.
    pub needs_alternating_roles: bool,
    /// Whether the system prompt must be sent another way than as a `system` or `developer` message.
    pub rejects_system_role: bool,
    /// Whether every assistant message needs a `reasoning_content`, even if that is empty.
    pub needs_reasoning_content: bool,
}

impl Adaptations {
    /// Whether `parameter` may be sent.
    pub fn accepts(&self, parameter: &str) -> bool {
        debug_assert!(OPTIONAL_PARAMETERS.contains(&parameter));
        !self.rejected_parameters.contains(parameter)
    }

    /// Makes the one change that a server's `complaint` about `request` calls for, and describes it.
    /// `asked_output` is the output limit that was sent. Returns `None` if no change is left to try.
    pub fn adapt(
        &mut self,
        complaint: &str,
        request: &[u8],
        asked_output: Option<u64>,
    ) -> Option<String> {
        let complaint = complaint.to_lowercase();
        let words = Vec::from_iter(complaint.split(|c: char| !c.is_alphanumeric() && c != '_'));
        let mentions = |word: &str| words.contains(&word);
        let was_sent =
            |name: &str| memchr::memmem::find(request, format!("\"{name}\":").as_bytes()).is_some();
        let first_time = |flag: &mut bool| !std::mem::replace(flag, true);

        if let Some(limit) = asked_output.and_then(|asked| lower_output_limit(&complaint, asked)) {
            self.output_limit = Some(limit);
            return Some(format!("asks for replies of at most {limit} tokens"));
        }
        if mentions("context") && mentions("max_tokens") {
            return None;
        }
        if mentions("beta") && first_time(&mut self.rejects_beta_header) {
            return Some("uses no beta features".into());
        }
        // A complaint about a signature names the block that has it, not a parameter.
        for parameter in OPTIONAL_PARAMETERS.into_iter().filter(|_| !mentions("signature")) {
            if mentions(parameter)
                && was_sent(parameter)
                && self.rejected_parameters.insert(parameter)
            {
                return Some(format!("leaves out `{parameter}`"));
            }
        }
        if mentions("reasoning_content") && first_time(&mut self.needs_reasoning_content) {
            return Some("sends `reasoning_content` with every reply".into());
        }
        let is_about_the_order = mentions("role") || mentions("roles") || mentions("alternate");
        if is_about_the_order && first_time(&mut self.needs_alternating_roles) {
            return Some("makes the messages alternate".into());
        }
        let is_about_the_system_prompt = mentions("developer") || mentions("system");
        (is_about_the_system_prompt && first_time(&mut self.rejects_system_role))
            .then(|| "sends the system prompt another way".into())
    }
}

/// Returns the output limit that a complaint implies, if that is lower than the `asked` one.
fn lower_output_limit(complaint: &str, asked: u64) -> Option<u64> {
    // A dash stays in its word, so that the date in a model's name is not taken for a number.
    let words = complaint.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '-');
    let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
    let number_after = |label: &str| {
        words.windows(2).find_map(|pair| pair[1].parse::<u64>().ok().filter(|_| pair[0] == label))
    };
    // Groq counts the output limit towards the tokens that a plan allows in one minute.
    if let (Some(allowed), Some(requested)) = (number_after("limit"), number_after("requested")) {
        let room = asked.saturating_sub(requested.saturating_sub(allowed));
        return (MIN_OUTPUT_TOKENS..asked).contains(&room).then_some(room);
    }
    let names = ["max_tokens", "max_completion_tokens", "max_output_tokens"];
    if !names.iter().any(|name| words.contains(name)) {
        return None;
    }
    // The request and its reply do not fit together. Below this, it is the request that must shrink.
    if words.contains(&"context") {
        return Some(asked / 2).filter(|half| *half >= 4000);
    }
    let numbers = words.iter().filter_map(|word| word.parse().ok());
    numbers.filter(|number| (MIN_OUTPUT_TOKENS..asked).contains(number)).max()
}

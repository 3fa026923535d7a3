//! The `models` section: the user's own short names for models.

use super::{Effort, ModelName, Provider, is_server_name, provider};
use crate::{
    error::{Error, Result},
    text,
    yaml::Field,
};

/// The words that `/model` reads as something other than a model, apart from the efforts.
const RESERVED_WORDS: [&str; 2] = ["default", "effort"];

/// The aliases in the config's order, each with the model that it stands for.
#[derive(Debug, Default)]
pub struct ModelAliases(pub Vec<(String, ModelName)>);

/// What a model's name in the config may refer to.
#[derive(Clone, Copy)]
pub(super) struct KnownModels<'a> {
    pub providers: &'a [Provider],
    pub aliases: &'a ModelAliases,
}

impl ModelAliases {
    /// Reads the `models` section.
    pub(super) fn read(section: Option<Field<'_>>, providers: &[Provider]) -> Self {
        // An alias cannot stand for another, so there are no cycles to find.
        let full_names = KnownModels { providers, aliases: &Self::default() };
        let mut aliases = Vec::new();
        for (alias, field) in section.iter().flat_map(Field::entries) {
            if !is_server_name(&alias.replace('.', "-")) || alias.starts_with('-') {
                field.reject(
                    "an alias is up to 40 letters, digits, `.`, `_` and inner `-`; rename it",
                );
            } else if RESERVED_WORDS.contains(&alias) || alias.parse::<Effort>().is_ok() {
                field.reject("/model would take that word for an effort; rename it");
            }
            aliases.extend(full_names.read(&field).map(|model| (alias.into(), model)));
        }
        Self(aliases)
    }

    /// Returns the model that `alias` stands for, if it is an alias.
    pub fn get(&self, alias: &str) -> Option<&ModelName> {
        self.0.iter().find(|(name, _)| name == alias).map(|(_, model)| model)
    }

    /// Returns the model that the user means by `written`: an alias, or `provider/model`.
    pub fn resolve(&self, written: &str) -> Result<ModelName> {
        if let Some(model) = self.get(written.trim()) {
            return Ok(model.clone());
        }
        if self.0.is_empty() || written.contains('/') {
            return written.parse();
        }
        let known = Vec::from_iter(self.0.iter().map(|(alias, _)| alias.as_str()));
        let advice = text::did_you_mean(written, &known);
        Err(Error::usage(format!("`{written}` is not an alias or provider/model; {advice}")))
    }
}

impl KnownModels<'_> {
    /// Reads a model's name or alias, and checks that its provider exists.
    pub(super) fn read(self, field: &Field<'_>) -> Option<ModelName> {
        let name = field.check(self.aliases.resolve(field.text()?))?;
        field.check(provider::find(&name.provider, self.providers).map(|_| name))
    }
}

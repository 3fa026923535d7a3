//! A hook's command.

use std::sync::Arc;

use futures::future::BoxFuture;

use super::{
    intent,
    run::{Purpose, Started},
};
use crate::{
    gate::{HookRun, HookShell, Intent, Prepared},
    policy::{Command, Strength},
    tools::ToolContext,
    types::Access,
};

impl HookShell for ToolContext {
    fn prepare(self: Arc<Self>, run: HookRun) -> BoxFuture<'static, Prepared> {
        Box::pin(async move {
            let sandbox = self.sandbox_for(Some(&run)).await.strength();
            let (text, access) = (run.hook.command.clone(), run.hook.access);
            let configured = Command { text, access, sandbox: Strength::Full, needs: Vec::new() };
            let access = match access {
                _ if sandbox == Strength::Absent => Access::Host,
                Access::Write | Access::Git if run.is_beside_a_change => Access::Read,
                access => access,
            };
            let command = Command { access, sandbox, ..configured.clone() };
            // The config answers only for the confinement that it names.
            let is_configured = configured.access == Access::Host || command.is_tracked();
            let intent =
                Intent { occasion: Some("it is a hook".into()), is_configured, ..intent(command) };
            Prepared::new(intent, async move |permit| {
                let started = Started::launch(&self, &permit, Purpose::Hook(&run)).await?;
                started.finish(run.hook.timeout).await
            })
        })
    }
}

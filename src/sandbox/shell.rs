//! Running one shell command, with nothing to hang on.

use std::{env, io, path::PathBuf, process::Stdio, time::Duration};

use tokio::{io::AsyncReadExt, net::unix::pipe};
use tokio_util::sync::CancellationToken;

use super::Program;
use crate::text::HeadAndTail;

/// No editor, pager, password prompt or colour.
const UNATTENDED: [(&str, &str); 8] = [
    ("GIT_EDITOR", "true"),
    ("EDITOR", "false"),
    ("VISUAL", "false"),
    ("GIT_PAGER", "cat"),
    ("PAGER", "cat"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("TERM", "dumb"),
    ("NO_COLOR", "1"),
];

/// Where orphans cannot be found, one may hold the pipe open after the shell is gone.
const LAST_OUTPUT: Duration = Duration::from_millis(200);

#[derive(Debug, Clone)]
pub struct Shell {
    pub cwd: PathBuf,
    /// Variables that commands do not inherit.
    pub withheld: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    Exited(i32),
    TimedOut,
    Interrupted,
}

impl Shell {
    /// Collects stdout and stderr into `output`, in the order they were written.
    pub async fn run(
        &self,
        command: &str,
        timeout: Duration,
        cancel: &CancellationToken,
        output: &mut HeadAndTail,
    ) -> io::Result<End> {
        let (reader, writer) = io::pipe()?;
        let mut child = self.program(command).spawn(
            Stdio::null(),
            writer.try_clone()?.into(),
            writer.into(),
        )?;
        let mut reader = pipe::Receiver::from_owned_fd(reader.into())?;
        let collect = async {
            let mut buffer = vec![0; 64 << 10];
            while let Ok(count @ 1..) = reader.read(&mut buffer).await {
                output.push(&buffer[..count]);
            }
        };
        let supervise = async {
            let end = tokio::select! {
                status = child.wait() => End::Exited(status?.code().unwrap_or(-1)),
                () = tokio::time::sleep(timeout) => End::TimedOut,
                () = cancel.cancelled() => End::Interrupted,
            };
            child.end().await;
            Ok(end)
        };
        tokio::pin!(collect, supervise);
        tokio::select! {
            () = &mut collect => supervise.await,
            end = &mut supervise => {
                let _ = tokio::time::timeout(LAST_OUTPUT, collect).await;
                end
            }
        }
    }

    fn program(&self, command: &str) -> Program {
        let inherited = env::vars_os()
            .filter(|(name, _)| !self.withheld.iter().any(|withheld| name == withheld.as_str()));
        let env =
            inherited.chain(UNATTENDED.map(|(name, value)| (name.into(), value.into()))).collect();
        Program {
            command: "bash".into(),
            args: vec!["-c".into(), "--".into(), command.into()],
            env,
            cwd: self.cwd.clone(),
        }
    }
}

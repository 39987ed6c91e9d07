use redis::cluster_routing::Slot;
use redis::{Cmd, Pipeline};

use super::settings::Settings;

/// Enough for a moved slot that is moving again, to a server without the script.
const MAX_RESENDS: u8 = 3;

/// One call of the script. It is dropped without [`complete`](Self::complete) if it was sent and the
/// reply was lost, so that it may or may not have run.
pub(in crate::shared) trait ScriptCall {
    /// The slot of its keys, in a Cluster.
    fn get_slot(&self) -> Option<Slot>;

    /// Appends the key count, the keys and the arguments.
    fn write_arguments(&self, command: &mut Cmd);

    /// It was sent, and the server has been taken out of use. A late reply may still complete it.
    fn time_out(&mut self);

    /// `reply` is `None` if the script did not run.
    fn complete(self: Box<Self>, reply: Option<&[u8]>);
}

/// A call is resent only after a reply that says that it did not run, so nothing is charged twice.
pub(super) struct Attempt {
    pub(super) call: Box<dyn ScriptCall>,
    pub(super) resends_left: u8,
    /// The server replied `NOSCRIPT`.
    pub(super) sends_text: bool,
    /// The previous server replied `ASK`.
    pub(super) is_asking: bool,
}

impl Attempt {
    pub(super) fn new(call: Box<dyn ScriptCall>) -> Self {
        Self { call, resends_left: MAX_RESENDS, sends_text: false, is_asking: false }
    }

    pub(super) fn append_to(&self, pipeline: &mut Pipeline, settings: &Settings) {
        if self.is_asking {
            pipeline.cmd("ASKING");
        }
        let mut command = create_eval_command(settings, self.sends_text);
        self.call.write_arguments(&mut command);
        pipeline.add_command(command);
    }

    pub(super) fn time_out(&mut self) {
        self.resends_left = 0;
        self.call.time_out();
    }

    pub(super) fn fail(self) {
        self.call.complete(None);
    }
}

/// Sending the text also loads the script.
pub(super) fn create_eval_command(settings: &Settings, sends_text: bool) -> Cmd {
    let mut command = Cmd::with_capacity(8, 192);
    match sends_text {
        true => command.arg("EVAL").arg(settings.script_text),
        false => command.arg("EVALSHA").arg(settings.script_hash),
    };
    command
}

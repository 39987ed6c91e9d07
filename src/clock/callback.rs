/// What a clock runs when an alarm is due.
pub(crate) type TimerCallback = Box<dyn FnOnce() + Send>;

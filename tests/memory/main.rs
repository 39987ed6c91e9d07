//! What is allocated, and when. The counter sees only the thread that measures, so these tests can
//! run side by side.

mod keys;
mod overall;
mod support;

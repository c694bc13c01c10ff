//! Running a site: seeing why, seeing what changed, undoing it, and building images.

mod common;
mod explain;
mod images;
mod scripting;
mod undo;

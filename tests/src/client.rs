//! The C programs in `tests/clients`, which use NSS as any other program does.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::thread;

use crate::Host;
use crate::command::{compile_c, spawn};

/// Compiles `tests/clients/NAME.c`, once in each sandbox.
#[track_caller]
pub fn program(name: &str) -> PathBuf {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("clients/{name}.c"));
    // Binding symbols on first use takes kilobytes of stack, which would be blamed on the module.
    compile_c(
        name,
        &format!("#include \"{}\"\n", source.display()),
        &["-Wl,-z,now"],
    )
}

/// A running client, spoken to line by line. It is killed when dropped.
pub struct Client {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Client {
    /// `ask.c` on the local host, as root. That file lists the questions.
    #[track_caller]
    pub fn start() -> Self {
        Self::spawn(&mut Host::local().command(program("ask")))
    }

    /// `ask.c` on the local host, with this uid.
    #[track_caller]
    pub fn start_as(id: u32) -> Self {
        Self::spawn(&mut Host::local().command_as(id, program("ask")))
    }

    /// Any program.
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        let mut child = spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        Self {
            output: BufReader::new(child.stdout.take().expect("a pipe")),
            child,
        }
    }

    #[track_caller]
    pub fn ask(&mut self, question: &str) -> String {
        // If the client has died, reading says how.
        let _ = self
            .child
            .stdin
            .as_ref()
            .expect("open input")
            .write_all(format!("{question}\n").as_bytes());
        self.read_line()
    }

    /// Asks without waiting for each answer.
    #[track_caller]
    pub fn ask_all(&mut self, questions: impl IntoIterator<Item = String>) -> Vec<String> {
        let questions: Vec<String> = questions
            .into_iter()
            .map(|question| question + "\n")
            .collect();
        let input = self.child.stdin.take().expect("open input");
        let answers = thread::scope(|scope| {
            scope.spawn(|| (&input).write_all(questions.concat().as_bytes()).ok());
            questions.iter().map(|_| self.read_line()).collect()
        });
        self.child.stdin = Some(input);
        answers
    }

    /// Repeats `pwent` or `grent` until the enumeration ends.
    #[track_caller]
    pub fn rest_of(&mut self, question: &str) -> Vec<String> {
        let mut entries = Vec::new();
        loop {
            match self.ask(question) {
                end if end == "none" => return entries,
                entry if entry.contains(':') => entries.push(entry),
                other => panic!("{question} gave {other:?} after {} entries", entries.len()),
            }
        }
    }

    #[track_caller]
    pub fn read_line(&mut self) -> String {
        let mut line = Vec::new();
        self.output
            .read_until(b'\n', &mut line)
            .expect("the client's output");
        assert!(
            line.pop() == Some(b'\n'),
            "the client ended: {:?}",
            self.child.wait().map(|status| status.to_string())
        );
        String::from_utf8_lossy(&line).into_owned()
    }

    /// Closes its input, demands that it ends well, and returns what else it printed.
    #[track_caller]
    pub fn finish(mut self) -> String {
        self.child.stdin = None;
        let rest = std::io::read_to_string(&mut self.output).expect("the client's output");
        let status = self.child.wait().expect("its status");
        assert!(status.success(), "the client ended: {status}");
        rest.trim_end().to_owned()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

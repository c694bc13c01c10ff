fn main() -> std::process::ExitCode {
    nsswarm::commands::main()
}

mod nss;

fn main() -> std::process::ExitCode {
    nss::use_built_in_services();
    weir::cli::main()
}

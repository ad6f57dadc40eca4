//! Builds the eBPF programs: with the user's own toolchain if it can, else with the cached one.

use std::{
    env,
    path::{Path, PathBuf},
    process::{self, Command},
};

/// How `programs/build` says that a toolchain is missing.
const NO_TOOLCHAIN: Option<i32> = Some(3);

fn main() {
    for source in ["programs/src", "programs/build", "programs/Cargo.toml", "programs/Cargo.lock"] {
        println!("cargo::rerun-if-changed={source}");
    }
    println!("cargo::rerun-if-changed=../common/src");
    let variable = |name| env::var(name).expect("cargo sets it");
    let project = PathBuf::from(variable("CARGO_MANIFEST_DIR")).with_file_name("");
    let big = variable("CARGO_CFG_TARGET_ENDIAN") == "big";
    let target = if big { "bpfeb-unknown-none" } else { "bpfel-unknown-none" };
    let output = variable("OUT_DIR");

    let build = ["bpf-fallback/programs/build", "build", target, &output];
    let mut status = run(&project, build[0], &build[1..]);
    if status == NO_TOOLCHAIN && run(&project, "scripts/make-toolchain", &["--check"]) == Some(0) {
        let enter = [&["tools", "--bind", &output, &output], &build[..]].concat();
        status = run(&project, "scripts/enter", &enter);
    }
    if status == NO_TOOLCHAIN {
        eprintln!(
            "There is no toolchain for eBPF. On Debian or Ubuntu, install one with\n    \
             {}\nand build again. Elsewhere, install it with\n    \
             rustup component add rust-src && cargo install --locked bpf-linker",
            project.join("scripts/make-toolchain").display()
        );
    }
    if status != Some(0) {
        process::exit(1);
    }
    println!("cargo::rustc-env=PROGRAMS={output}/{target}/release/programs");
}

fn run(project: &Path, script: &str, arguments: &[&str]) -> Option<i32> {
    let status = Command::new(project.join(script)).args(arguments).status();
    status.unwrap_or_else(|error| panic!("cannot run {script}: {error}")).code()
}

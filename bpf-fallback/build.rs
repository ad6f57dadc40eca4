//! Builds the eBPF programs: with the user's own toolchain if it can, else with the cached one.

use object::{
    build::elf::{Builder, SectionData},
    elf::SHT_STRTAB,
};
use std::{
    env,
    error::Error,
    fs,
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
    let stripped = format!("{output}/programs");
    strip(&format!("{output}/{target}/release/programs"), &stripped)
        .expect("cannot strip the programs");
    println!("cargo::rustc-env=PROGRAMS={stripped}");
}

/// The linker needs DWARF to make BTF from, and leaves it in. It is four fifths of the file.
fn strip(from: &str, to: &str) -> Result<(), Box<dyn Error>> {
    let (whole, mut stripped) = (fs::read(from)?, Vec::new());
    let mut file = Builder::read(&*whole)?;
    for section in file.sections.iter_mut() {
        let name = section.name.strip_prefix(b".rel").unwrap_or(&section.name);
        section.delete |= name.starts_with(b".debug_");
    }
    file.delete_orphans();
    // LLVM keeps the sections' names with the symbols', and the writer wants them apart.
    let names = file.sections.add();
    (names.name, names.sh_type, names.data) =
        (".shstrtab".into(), SHT_STRTAB, SectionData::SectionString);
    file.write(&mut stripped)?;
    Ok(fs::write(to, stripped)?)
}

fn run(project: &Path, script: &str, arguments: &[&str]) -> Option<i32> {
    let status = Command::new(project.join(script)).args(arguments).status();
    status.unwrap_or_else(|error| panic!("cannot run {script}: {error}")).code()
}

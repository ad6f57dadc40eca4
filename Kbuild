# SPDX-License-Identifier: GPL-2.0-or-later

obj-m := iotracer.o
iotracer-y := module/iotracer_main.o module/glue.o module/probes.o

# glue.c says why a kernel is not supported, so it goes before anything that would only fail.
$(obj)/module/facts.s $(obj)/module/probes.o: | $(obj)/module/glue.o

# The offsets in facts.c become constants in Rust.
export IOTRACER_FACTS := $(abspath $(obj))/module/facts.rs
targets += module/facts.s module/facts.rs

quiet_cmd_facts = GEN     $@
      cmd_facts = { echo '['; sed -n 's/^[[:space:]]*\.ascii[[:space:]]*"->\(.*\)".*/\1/p' $<; echo ']'; } > $@

$(obj)/module/facts.rs: $(obj)/module/facts.s FORCE
	$(call if_changed,facts)

$(obj)/module/iotracer_main.o: $(obj)/module/facts.rs

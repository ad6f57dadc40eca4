# SPDX-License-Identifier: GPL-2.0-or-later

obj-m := iotracer.o
iotracer-y := module/iotracer_main.o module/glue.o module/probes.o module/redirect.o

# glue.c says why a kernel is not supported, so it goes before anything that would only fail.
$(obj)/module/layout.s $(obj)/module/probes.o $(obj)/module/redirect.o: | $(obj)/module/glue.o

# The offsets in layout.c become constants in Rust.
export IOTRACER_LAYOUT := $(abspath $(obj))/module/layout.rs
targets += module/layout.s module/layout.rs

quiet_cmd_layout = GEN     $@
      cmd_layout = { echo '['; sed -n 's/^[[:space:]]*\.ascii[[:space:]]*"->\(.*\)".*/\1/p' $<; echo ']'; } > $@

$(obj)/module/layout.rs: $(obj)/module/layout.s FORCE
	$(call if_changed,layout)

$(obj)/module/iotracer_main.o: $(obj)/module/layout.rs

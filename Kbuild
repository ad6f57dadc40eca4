# SPDX-License-Identifier: GPL-2.0-or-later

obj-m := iotracer.o
iotracer-y := module/iotracer_main.o module/glue.o module/facts.o

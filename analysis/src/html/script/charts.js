// The charts.

const MAX_POINTS = 140;
const MAX_HISTOGRAMS = 6;
const MAX_MARKED_CALLS = 40;

/** @typedef {{from: number, to: number, cells: Cell[]}} Slice */
/** @typedef {[name: string, classes: string, values: (number | null)[]]} Series */

/** The scene's time in slices of whole columns. @param {Scene} scene @returns {Slice[]} */
function slicesOf({ data, state, cells, from, to }) {
  const columns = Math.ceil((state.last - state.first) / MAX_POINTS);
  const groups = groupCells(cells, (cell) => Math.floor((cell.column - state.first) / columns));
  const length = columns * data.step_ns;
  return Array.from({ length: Math.ceil((state.last - state.first) / columns) }, (_, index) => ({
    from: from + index * length,
    to: Math.min(from + (index + 1) * length, to),
    cells: groups.get(index) ?? [],
  }));
}

/** A step for each slice. A null is a gap. @param {Slice[]} slices @param {Series} series @param {Axis} across @param {Axis} up @returns {SVGElement} */
function stepLine(slices, [, classes, values], across, up) {
  const steps = values.map((value, index) => {
    const pen = (values[index - 1] ?? null) === null ? "M" : "L";
    const { from, to } = slices[index];
    return value === null ? "" : `${pen}${xOf(across, from)} ${yOf(up, value)}H${xOf(across, to)}`;
  });
  return shape("path", { class: `line ${classes}`, d: steps.join("") });
}

/** @param {Series[]} all @returns {number[]} */
function valuesOf(all) {
  return all.flatMap((series) => series[2]).filter((value) => value !== null);
}

/** @param {Series[]} all @returns {[string, string][]} */
function legendOf(all) {
  return all.map(([name, classes]) => [name, classes]);
}

/** @param {Scene} scene @param {Slice[]} slices @returns {HTMLElement} */
function throughputChart(scene, slices) {
  /** @type {Series[]} */
  const all = ["VFS", "BLK"]
    .flatMap((level) => ["read", "write"].map((op) => [level, op]))
    .map(([level, op]) => [
      `${level} ${op}`,
      `${op} ${level}`,
      slices.map((slice) => (total(cellsAt(slice.cells, level, op), "bytes") * 1e9) / (slice.to - slice.from)),
    ]);
  const shown = all.filter((series) => series[2].some((value) => value));
  const max = scene.extent("throughput", valuesOf(shown))[1];
  const [across, up] = [timeAxis(scene), axisUpTo(max, binaryStep, (value, digits) => `${showBytes(value, digits)}/s`)];
  const lines = shown.map((series) => stepLine(slices, series, across, up));
  return zoomable(scene, chart("Throughput", across, up, lines, legendOf(shown)), "throughput");
}

/** @param {Scene} scene @param {Slice[]} slices @returns {HTMLElement | null} */
function latencyChart(scene, slices) {
  /** @type {Series[]} */
  const all = [["calls", "VFS"], ["bios", "BLK"]].flatMap(([name, level]) =>
    [50, 99].map((rank) => /** @type {Series} */ ([
      `${name} p${rank}`,
      `p${rank} ${level}`,
      slices.map((slice) => percentile(cellsAt(slice.cells, level), rank / 100) || null),
    ])),
  );
  const shown = all.filter((series) => series[2].some((value) => value));
  if (!shown.length) return null;
  const calls = chosenCalls(scene).slice(0, MAX_MARKED_CALLS);
  const extent = scene.extent("latency", [...valuesOf(shown), ...calls.map((call) => call.duration_ns)]);
  const [across, up] = [timeAxis(scene), logAxis(extent, 10, showTime)];
  const dots = calls.map((call) => {
    const title = shape("title", {}, [`${call.op}, ${showTime(call.duration_ns)}: ${call.path}`]);
    const dot = shape("circle", { class: "call", cx: xOf(across, call.time_ns), cy: yOf(up, call.duration_ns), r: 3 }, [title]);
    dot.addEventListener("click", () => scene.change({ call }));
    return dot;
  });
  const marks = [...shown.map((series) => stepLine(slices, series, across, up)), ...dots];
  return zoomable(scene, chart("Latency", across, up, marks, [...legendOf(shown), ["a slow call", "call"]]), "latency");
}

/** A wait counts in the slice in which it began. @param {Scene} scene @param {Slice[]} slices @returns {HTMLElement | null} */
function waitChart(scene, slices) {
  const kinds = [...groupCells(cellsAt(scene.cells, "WAIT"), (cell) => cell.op).keys()].sort();
  if (!kinds.length) return null;
  const max = scene.extent("waits", slices.map((slice) => total(cellsAt(slice.cells, "WAIT"), "time")))[1];
  const [across, up] = [timeAxis(scene), axisUpTo(max, decimalStep, showTime)];
  const heights = slices.map(() => 0);
  const areas = kinds.map((kind) => {
    const bars = slices.map(({ from, to, cells }, index) => {
      const [bottom, top] = [heights[index], (heights[index] += total(cellsAt(cells, "WAIT", kind), "time"))];
      const [left, right] = [xOf(across, from), xOf(across, to)];
      return top > bottom ? `M${left} ${yOf(up, bottom)}V${yOf(up, top)}H${right}V${yOf(up, bottom)}z` : "";
    });
    return shape("path", { class: kind, d: bars.join("") });
  });
  return zoomable(scene, chart("Waits", across, up, areas, kinds.map((kind) => [kind, kind])), "waits");
}

/** @param {Scene} scene @param {MapData} map @returns {HTMLElement} */
function heatMap(scene, map) {
  const length = map.rows * map.step_bytes;
  // Offsets that are close together and far from 0 would all read the same.
  const origin = map.start_bytes > 4 * length ? map.start_bytes : 0;
  const first = map.start_bytes - origin;
  const up = linearAxis(first, first + length, binaryStep(length / 4), (value) => (origin ? "+" : "") + showBytes(value, 5));
  const across = timeAxis(scene);
  const startOf = (/** @type {number} */ column) => map.start_ns + column * map.step_ns;
  const cells = map.cells.filter(([column]) => startOf(column + 1) > scene.from && startOf(column) < scene.to);
  const max = cells.reduce((most, [, , reads, writes]) => Math.max(most, reads + writes), 1);
  /** One path for each colour and shade. @type {Map<string, string>} */
  const paths = new Map();
  for (const [column, row, reads, writes] of cells) {
    const shade = Math.round((3 * Math.log1p(reads + writes)) / Math.log1p(max));
    const classes = `${reads && writes ? "both" : reads ? "read" : "write"} shade${shade}`;
    const [bottom, top] = [row, row + 1].map((edge) => yOf(up, first + edge * map.step_bytes));
    const [left, right] = [xOf(across, startOf(column)), xOf(across, startOf(column + 1))];
    paths.set(classes, `${paths.get(classes) ?? ""}M${left} ${bottom}V${top}H${right}V${bottom}z`);
  }
  const marks = [...paths].map(([classes, d]) => shape("path", { class: classes, d }));
  const remarks = [origin && `from ${showBytes(origin, 5)}`, map.is_partial && "without its earlier I/O", scene.state.process !== null && "of all processes"];
  const title = [map.title, ...remarks.filter((remark) => remark)].join(", ");
  const figure = chart(title, across, up, marks, ["read", "write", "both"].map((name) => [name, name]));
  return zoomable(scene, figure, `map ${map.file} ${map.title}`);
}

/** Those of the chosen file, or of the two busiest that have I/O here. @param {Scene} scene @returns {Node[]} */
function heatMaps(scene) {
  const isHere = (/** @type {number} */ file) => scene.cells.some((cell) => cell.file === file && cell.bytes > 0);
  const files = [...new Set(scene.data.maps.map((map) => map.file))].filter(isHere).slice(0, 2);
  return files.flatMap((file) => {
    const maps = scene.data.maps.filter((map) => map.file === file).map((map) => heatMap(scene, map));
    return section(`Where and when: ${scene.data.files[file]}`, [grid(maps)]);
  });
}

/** For the operations that took the most time. @param {Scene} scene @returns {HTMLElement[]} */
function histograms(scene) {
  const timed = scene.cells.filter((cell) => cell.level !== "WAIT" && cell.time > 0);
  const groups = [...groupCells(timed, (cell) => `${cell.level} ${cell.op}`)];
  groups.sort((a, b) => total(b[1], "time") - total(a[1], "time"));
  return groups.slice(0, MAX_HISTOGRAMS).map(([title, cells]) => {
    const octaves = groupCells(cells, (cell) => 2 ** Math.floor(Math.log2(meanTime(cell))));
    const bars = [...octaves].map(([least, alike]) => [least, total(alike, "count")]);
    const across = logAxis(scene.extent(title, bars.flatMap(([least]) => [least, 2 * least])), 10, showTime);
    const up = axisUpTo(Math.max(...bars.map((bar) => bar[1])), (least) => decimalStep(Math.max(least, 1)), showCount);
    const marks = bars.map(([least, count]) => {
      const [x, y] = [xOf(across, least), Math.min(yOf(up, count), TOP + HEIGHT - 1)];
      const box = { x, y, width: Math.max(xOf(across, 2 * least) - x - 1, 1), height: TOP + HEIGHT - y };
      const hint = shape("title", {}, [`${showCount(count)} took ${showTime(least)} to ${showTime(2 * least)}`]);
      return shape("rect", { class: ["read", "write"].includes(cells[0].op) ? cells[0].op : "both", ...box }, [hint]);
    });
    return chart(title, across, up, marks);
  });
}

/** @param {RunData} data @returns {Node[]} */
function cacheChart({ cache, cache_notes: notes }) {
  const points = cache?.cache_curve ?? [];
  if (!points.length) return [];
  const across = logAxis([points[0].bytes, points[points.length - 1].bytes], 4, showBytes);
  const up = linearAxis(0, 1, 0.25, showShare);
  const places = points.map((point) => `${xOf(across, point.bytes)} ${yOf(up, point.miss_ratio)}`);
  const figure = chart("Miss ratio", across, up, [shape("path", { class: "line read", d: `M${places.join("L")}` })]);
  const text = element("div", {}, notes.map((note) => element("p", {}, [note])));
  return section("Misses by the size of the cache, in the whole recording", [grid([figure, text])]);
}

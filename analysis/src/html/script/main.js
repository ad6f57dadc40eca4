// Keeps each run's state, and draws all anew when any has changed.

/** By chart, and then by run: the least and the greatest value. @type {Map<string, Map<Profiler, [number, number]>>} */
const extents = new Map();

class Profiler {
  /** @param {HTMLElement} root */
  constructor(root) {
    this.root = root;
    /** @type {RunData} */
    this.data = JSON.parse(root.children[0].textContent ?? "");
    this.cells = unpackCells(this.data);
    this.columns = (this.cells.at(-1)?.column ?? 0) + 1;
    /** @type {State} */
    this.state = { ...this.everything(), weight: "time", orders: {} };
    root.tabIndex = -1;
    root.addEventListener("keydown", (event) => event.key === "Escape" && this.change(this.everything()));
  }

  /** @returns {Omit<State, "weight" | "orders">} */
  everything() {
    return { first: 0, last: this.columns, file: null, process: null, call: null, frames: [] };
  }

  /** @param {Partial<State>} changes @returns {void} */
  change(changes) {
    const key = document.activeElement?.getAttribute("data-key");
    Object.assign(this.state, changes);
    drawAll();
    const again = [...this.root.querySelectorAll("[data-key]")].find((node) => node.getAttribute("data-key") === key);
    (again instanceof HTMLElement || again instanceof SVGElement ? again : this.root).focus({ preventScroll: true });
    if (changes.call) this.root.querySelector(".waterfall")?.scrollIntoView({ block: "nearest" });
  }

  /** A range that goes past an end is moved back, and is at least one column. @param {number} from @param {number} to @returns {void} */
  zoom(from, to) {
    const length = Math.min(Math.max(Math.round((to - from) / this.data.step_ns), 1), this.columns);
    const first = Math.min(Math.max(Math.round((from - this.data.start_ns) / this.data.step_ns), 0), this.columns - length);
    this.change({ first, last: first + length });
  }

  /** @returns {Scene} */
  scene() {
    const { data, state } = this;
    return {
      data,
      state,
      cells: this.cells.filter((cell) => cell.column >= state.first && cell.column < state.last && isChosen(cell, state)),
      from: data.start_ns + state.first * data.step_ns,
      to: data.start_ns + state.last * data.step_ns,
      change: (changes) => this.change(changes),
      zoom: (from, to) => this.zoom(from, to),
      extent: (chart, values) => {
        const byRun = extents.get(chart) ?? new Map();
        extents.set(chart, byRun.set(this, [Math.min(...values), Math.max(0, ...values)]));
        const all = [...byRun.values()];
        return [Math.min(...all.map((extent) => extent[0])), Math.max(...all.map((extent) => extent[1]))];
      },
    };
  }

  /** What is chosen, each part as a button that undoes it. @param {Scene} scene @returns {HTMLElement} */
  toolbar({ from, to }) {
    const { first, last, file, process } = this.state;
    /** @type {[string, boolean, string, Partial<State>][]} */
    const choices = [
      ["time", last - first < this.columns, `${showTime(from, 5)} to ${showTime(to, 5)}`, { first: 0, last: this.columns }],
      ["file", file !== null, this.data.files[file ?? 0], { file: null }],
      ["process", process !== null, this.data.processes[process ?? 0], { process: null }],
    ];
    const chips = choices
      .filter(([, isSet]) => isSet)
      .map(([name, , text, undo]) => button(`undo ${name}`, text, () => this.change(undo), { class: "chip", title: "Undo" }));
    const help = "Drag across a chart to zoom, or use + \u2212 \u2190 \u2192 on it. Click a file or process to filter.";
    return element("p", { class: "toolbar", role: "status" }, chips.length ? [...chips, " Esc undoes all."] : [help]);
  }

  /** @returns {void} */
  draw() {
    if (!this.cells.length) return;
    const scene = this.scene();
    const slices = slicesOf(scene);
    const scrolled = new Map([...this.root.querySelectorAll("table[aria-label]")].map((it) => [it.ariaLabel, it.parentElement?.scrollTop]));
    this.root.replaceChildren(
      this.toolbar(scene),
      ...section("Over time", [grid([throughputChart, latencyChart, waitChart].map((make) => make(scene, slices)))]),
      ...section("Slow calls", [callTable(scene), this.state.call && waterfall(this.state.call)]),
      ...section("Files", [subjectTable(scene, "file")]),
      ...section("Processes", [subjectTable(scene, "process")]),
      ...flameGraph(scene),
      ...section("Operations and waits", [operationTable(scene)]),
      ...section("How many took how long", [grid(histograms(scene))]),
      ...heatMaps(scene),
      ...cacheChart(this.data),
    );
    for (const it of this.root.querySelectorAll("table[aria-label]")) it.parentElement?.scrollTo(0, scrolled.get(it.ariaLabel) ?? 0);
  }
}

const profilers = [...document.querySelectorAll(".profiler")].map((root) => new Profiler(/** @type {HTMLElement} */ (root)));

/** Two runs share their scales, so the first is drawn again once the second's values are known. @returns {void} */
function drawAll() {
  extents.clear();
  for (const profiler of [...profilers, ...profilers.slice(0, -1)]) profiler.draw();
}

drawAll();

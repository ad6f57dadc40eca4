// The tables that follow the zoom and the filters.

const MAX_TABLE_ROWS = 100;

/**
 * A column. Without `show` it is text, and `action` makes that a button.
 * @template T
 * @typedef {{title: string, value: (row: T) => number | string, show?: (value: number, row: T) => string,
 *   action?: (row: T) => {key: string, isOn: boolean, run: () => void}}} Column
 */

/**
 * At first it is in the order of `rows`. A click on a title sorts it.
 * @template T @param {Scene} scene @param {string} name @param {Column<T>[]} columns @param {T[]} rows
 * @returns {HTMLElement | null}
 */
function table(scene, name, columns, rows) {
  if (!rows.length) return null;
  const [sortedBy, isDescending] = scene.state.orders[name] ?? [-1, true];
  const titles = columns.map(({ title, show }, index) => {
    /** @type {[number, boolean]} */
    const order = [index, index === sortedBy ? !isDescending : Boolean(show)];
    const sort = () => scene.change({ orders: { ...scene.state.orders, [name]: order } });
    const direction = index !== sortedBy ? "none" : isDescending ? "descending" : "ascending";
    return element("th", { class: show ? "n" : "", "aria-sort": direction }, [button(`${name} ${title}`, title, sort)]);
  });
  const lines = rows.map((row) => ({ row, values: columns.map((column) => column.value(row)) }));
  if (sortedBy >= 0) {
    lines.sort((a, b) => {
      const [x, y] = (isDescending ? [b, a] : [a, b]).map((line) => line.values[sortedBy]);
      return typeof x === "string" ? x.localeCompare(String(y)) : x - Number(y);
    });
  }
  const body = lines.slice(0, MAX_TABLE_ROWS).map(({ row, values }) => {
    const cells = columns.map(({ show, action }, index) => {
      if (show) return element("td", { class: "n" }, [values[index] ? show(Number(values[index]), row) : "-"]);
      const [text, own] = [String(values[index]), action?.(row)];
      return element("td", {}, [own ? button(own.key, text, own.run, { "aria-pressed": String(own.isOn) }) : text]);
    });
    return element("tr", {}, cells);
  });
  const head = element("thead", {}, [element("tr", {}, titles)]);
  const more = rows.length > body.length ? [element("p", {}, [`And ${showCount(rows.length - body.length)} more.`])] : [];
  return element("div", { class: "wide" }, [element("table", { "aria-label": name }, [head, element("tbody", {}, body)]), ...more]);
}

/** @typedef {{index: number, cells: Cell[]}} Group */

/** The files or the processes, the busiest first. @param {Scene} scene @param {"file" | "process"} by @returns {HTMLElement | null} */
function subjectTable(scene, by) {
  const [name, labels] = by === "file" ? ["Files", scene.data.files] : ["Processes", scene.data.processes];
  // As in the report, a process is not charged with the filesystem's own bios.
  const isOwn = (/** @type {Cell} */ cell) => cell.level === "VFS" || (cell.level === "BLK" && (by === "file" || cell.file !== NONE));
  const groups = [...groupCells(scene.cells.filter(isOwn), (cell) => cell[by])];
  const rows = groups.map(([index, cells]) => ({ index, cells, bytes: total(cells, "bytes"), time: total(cells, "time") }));
  rows.sort((a, b) => b.bytes - a.bytes || b.time - a.time);
  /** @type {(title: string, level: string, op: string) => Column<Group>} */
  const traffic = (title, level, op) => ({ title, value: (row) => total(cellsAt(row.cells, level, op), "bytes"), show: (value) => showBytes(value) });
  /** @type {Column<Group>[]} */
  const columns = [
    {
      title: by,
      value: (row) => labels[row.index],
      action: ({ index }) => {
        const isOn = scene.state[by] === index;
        return { key: `${by} ${index}`, isOn, run: () => scene.change({ [by]: isOn ? null : index }) };
      },
    },
    traffic("VFS read", "VFS", "read"),
    traffic("VFS written", "VFS", "write"),
    traffic("BLK read", "BLK", "read"),
    traffic("BLK written", "BLK", "write"),
    { title: "calls", value: (row) => total(cellsAt(row.cells, "VFS"), "count"), show: showCount },
    { title: "syncs", value: (row) => total(row.cells.filter((cell) => SYNCS.includes(cell.op)), "count"), show: showCount },
    { title: "in calls", value: (row) => total(cellsAt(row.cells, "VFS"), "time"), show: (value) => showTime(value) },
    { title: "about p99", value: (row) => percentile(cellsAt(row.cells, "VFS"), 0.99), show: (value) => showTime(value, 2) },
  ];
  return table(scene, name, columns, rows);
}

/** Each operation and kind of wait. @param {Scene} scene @returns {HTMLElement | null} */
function operationTable(scene) {
  const rows = [...groupCells(scene.cells, (cell) => `${cell.level} ${cell.op}`)];
  rows.sort((a, b) => total(b[1], "time") - total(a[1], "time"));
  /** @type {Column<[string, Cell[]]>[]} */
  const columns = [
    { title: "operation", value: (row) => row[0] },
    { title: "count", value: (row) => total(row[1], "count"), show: showCount },
    { title: "bytes", value: (row) => total(row[1], "bytes"), show: (value) => showBytes(value) },
    { title: "time", value: (row) => total(row[1], "time"), show: (value) => showTime(value) },
    { title: "about p50", value: (row) => percentile(row[1], 0.5), show: (value) => showTime(value, 2) },
    { title: "about p99", value: (row) => percentile(row[1], 0.99), show: (value) => showTime(value, 2) },
  ];
  return table(scene, "Operations", columns, rows);
}

/** Those that began in the scene's time, the slowest first. @param {Scene} scene @returns {SlowCall[]} */
function chosenCalls({ data, state, from, to }) {
  return data.calls.filter((call) => call.time_ns >= from && call.time_ns < to && isChosen(call, state));
}

/** @param {Scene} scene @returns {HTMLElement | null} */
function callTable(scene) {
  /** @type {Column<SlowCall>[]} */
  const columns = [
    {
      title: "call",
      value: (call) => call.op,
      action: (call) => {
        const isOn = scene.state.call === call;
        return { key: `call ${call.id}`, isOn, run: () => scene.change({ call: isOn ? null : call }) };
      },
    },
    { title: "took", value: (call) => call.duration_ns, show: (value, call) => (call.is_pending ? ">" : "") + showTime(value) },
    { title: "at", value: (call) => call.time_ns, show: (value) => showTime(value, 5) },
    { title: "bytes", value: (call) => call.bytes, show: (value) => showBytes(value) },
    { title: "by", value: (call) => call.by },
    { title: "path", value: (call) => call.path },
  ];
  return table(scene, "Slow calls", columns, chosenCalls(scene));
}

// Selecting and adding up the cells.

const SYNCS = ["fsync", "fdatasync", "msync", "sync_file_range", "sync", "syncfs"];
/** The place of "no file" and "no stack" in their lists. */
const NONE = 0;

/** @param {RunData} data @returns {Cell[]} */
function unpackCells({ cells, kinds }) {
  let column = 0;
  return cells.gap.map((gap, index) => ({
    column: (column += gap),
    file: cells.file[index],
    process: cells.process[index],
    stack: cells.stack[index],
    level: kinds[cells.kind[index]][0],
    op: kinds[cells.kind[index]][1],
    count: cells.count[index],
    bytes: cells.bytes[index],
    time: cells.time_ns[index],
  }));
}

/** Whether a cell or a call passes the filters. @param {{file: number, process: number}} one @param {State} state @returns {boolean} */
function isChosen({ file, process }, state) {
  return (state.file ?? file) === file && (state.process ?? process) === process;
}

/** @template K @param {Cell[]} cells @param {(cell: Cell) => K} keyOf @returns {Map<K, Cell[]>} */
function groupCells(cells, keyOf) {
  /** @type {Map<K, Cell[]>} */
  const groups = new Map();
  for (const cell of cells) {
    const group = groups.get(keyOf(cell));
    if (group) group.push(cell);
    else groups.set(keyOf(cell), [cell]);
  }
  return groups;
}

/** @param {Cell[]} cells @param {string} level @param {string} [op] @returns {Cell[]} */
function cellsAt(cells, level, op) {
  return cells.filter((cell) => cell.level === level && (op ?? cell.op) === cell.op);
}

/** @param {Cell[]} cells @param {"count" | "bytes" | "time"} member @returns {number} */
function total(cells, member) {
  return cells.reduce((sum, cell) => sum + cell[member], 0);
}

/** The durations in a cell differ by at most half, so its mean stands for them. @param {Cell} cell @returns {number} */
function meanTime(cell) {
  return cell.time / cell.count;
}

/** The duration that this share of the events does not exceed, or 0. @param {Cell[]} cells @param {number} share @returns {number} */
function percentile(cells, share) {
  const timed = cells.filter((cell) => cell.time > 0).sort((a, b) => meanTime(a) - meanTime(b));
  let rest = Math.ceil(total(timed, "count") * share);
  const reached = timed.find((cell) => (rest -= cell.count) <= 0);
  return reached ? meanTime(reached) : 0;
}

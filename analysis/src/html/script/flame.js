// The flame graph of the user-space stacks, the outermost function on top.

/** A narrower frame is left out. */
const MIN_FRAME_SHARE = 0.002;

/** @type {Record<string, [level: string, member: "count" | "bytes" | "time", show: (value: number) => string]>} */
const WEIGHTS = {
  time: ["VFS", "time", showTime],
  calls: ["VFS", "count", showCount],
  bytes: ["VFS", "bytes", showBytes],
  "device bytes": ["BLK", "bytes", showBytes],
};

/** @typedef {{weight: number, callees: Map<string, Frame>}} Frame */

/** @param {Scene} scene @returns {Frame} */
function stackTree({ data, state, cells }) {
  const [level, member] = WEIGHTS[state.weight];
  /** @type {Frame} */
  const root = { weight: 0, callees: new Map() };
  for (const [stack, alike] of groupCells(cellsAt(cells, level), (cell) => cell.stack)) {
    if (stack === NONE) continue;
    const weight = total(alike, member);
    let frame = root;
    root.weight += weight;
    for (const name of data.stacks[stack].split(";")) {
      const callee = frame.callees.get(name) ?? { weight: 0, callees: new Map() };
      frame.callees.set(name, callee);
      callee.weight += weight;
      frame = callee;
    }
  }
  return root;
}

/** @param {Scene} scene @returns {Node[]} */
function flameGraph(scene) {
  if (scene.data.stacks.length <= 2) return [];
  const { state } = scene;
  const [root, show] = [stackTree(scene), WEIGHTS[state.weight][2]];

  /** @type {(name: string, frame: Frame, path: string[], width: number, share: number) => HTMLElement} */
  const draw = (name, frame, path, width, share) => {
    // Above the frame that is zoomed to, only the way to it is drawn.
    const next = state.frames[path.length];
    const isOnTheWay = path.every((step, depth) => step === state.frames[depth]) && frame.callees.has(next);
    const callees = [...frame.callees].sort((a, b) => a[0].localeCompare(b[0])).flatMap(([callee, inner]) => {
      const part = isOnTheWay ? Number(callee === next) : inner.weight / frame.weight;
      return share * part >= MIN_FRAME_SHARE ? [draw(callee, inner, [...path, callee], part, share * part)] : [];
    });
    const hue = [...name].reduce((hash, character) => (hash * 31 + character.charCodeAt(0)) % 50, 0);
    const title = `${name}: ${show(frame.weight)}, ${showShare(frame.weight / root.weight || 0)}`;
    const own = button(`frame ${path.join(";")}`, name, () => scene.change({ frames: path }), { title, style: `--hue: ${hue}` });
    return element("div", { class: "frame", style: `width: ${100 * width}%` }, [own, element("div", {}, callees)]);
  };

  const choices = Object.keys(WEIGHTS).map((weight) =>
    button(`weight ${weight}`, weight, () => scene.change({ weight }), { "aria-pressed": String(weight === state.weight) }),
  );
  return section("Stacks", [
    element("p", { class: "choices" }, ["By ", ...choices]),
    element("div", { class: "flame" }, [draw("all", root, [], 1, 1)]),
  ]);
}

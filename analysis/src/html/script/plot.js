// A chart's frame, and zooming in time.

/** The plot's place in a chart, and the chart's size. */
const [LEFT, TOP, WIDTH, HEIGHT, VIEW] = [78, 10, 420, 170, "0 0 530 206"];

/** @param {Axis} axis @param {number} value @returns {number} */
function xOf(axis, value) {
  return Number((LEFT + WIDTH * Math.min(Math.max(axis.share(value), 0), 1)).toFixed(1));
}

/** @param {Axis} axis @param {number} value @returns {number} */
function yOf(axis, value) {
  return Number((TOP + HEIGHT * (1 - Math.min(Math.max(axis.share(value), 0), 1))).toFixed(1));
}

/**
 * @param {string} title @param {Axis} across @param {Axis} up @param {SVGElement[]} marks
 * @param {[name: string, classes: string][]} legend
 * @returns {HTMLElement}
 */
function chart(title, across, up, marks, legend = []) {
  const rows = up.ticks.flatMap(([value, label]) => [
    shape("path", { class: "grid", d: `M${LEFT} ${yOf(up, value)}h${WIDTH}` }),
    shape("text", { x: LEFT - 6, y: yOf(up, value) + 4, "text-anchor": "end" }, [label]),
  ]);
  const columns = across.ticks.flatMap(([value, label]) => [
    shape("path", { class: "grid", d: `M${xOf(across, value)} ${TOP}v${HEIGHT + 4}` }),
    shape("text", { x: xOf(across, value), y: TOP + HEIGHT + 18, "text-anchor": "middle" }, [label]),
  ]);
  return element("figure", {}, [
    element("figcaption", {}, [title]),
    shape("svg", { viewBox: VIEW, role: "img", "aria-label": title }, [...rows, ...columns, ...marks]),
    element("p", { class: "legend" }, legend.map(([name, classes]) => element("span", { class: classes }, [name]))),
  ]);
}

/** @param {Scene} scene @returns {Axis} */
function timeAxis({ from, to }) {
  return linearAxis(from, to, decimalStep((to - from) / 6), showTime);
}

/** Lets a chart of time be zoomed by dragging, and by keys. @param {Scene} scene @param {HTMLElement} figure @param {string} key @returns {HTMLElement} */
function zoomable(scene, figure, key) {
  const svg = /** @type {SVGSVGElement} */ (figure.querySelector("svg"));
  const { from, to } = scene;
  const length = to - from;
  fill(svg, { tabindex: 0, class: "zoomable", "data-key": key }, []);

  const placeOf = (/** @type {PointerEvent} */ event) => {
    const { x } = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM()?.inverse());
    return Math.min(Math.max(x, LEFT), LEFT + WIDTH);
  };
  svg.addEventListener("pointerdown", (down) => {
    if (down.button !== 0 || (down.target instanceof Element && down.target.matches(".call"))) return;
    const brush = svg.appendChild(shape("rect", { class: "brush", y: TOP, height: HEIGHT }));
    const ends = (/** @type {PointerEvent} */ event) => [placeOf(down), placeOf(event)].sort((a, b) => a - b);
    svg.setPointerCapture(down.pointerId);
    svg.onpointermove = (move) => fill(brush, { x: ends(move)[0], width: ends(move)[1] - ends(move)[0] }, []);
    svg.onlostpointercapture = () => {
      svg.onpointermove = svg.onpointerup = null;
      brush.remove();
    };
    svg.onpointerup = (up) => {
      const [left, right] = ends(up).map((x) => from + (length * (x - LEFT)) / WIDTH);
      if (right - left > length / 100) scene.zoom(left, right);
    };
  });

  /** By key: how far the two ends move, as shares of the length. @type {Record<string, number[] | undefined>} */
  const moves = { "+": [0.25, -0.25], "=": [0.25, -0.25], "-": [-0.5, 0.5], ArrowLeft: [-0.25, -0.25], ArrowRight: [0.25, 0.25] };
  svg.addEventListener("keydown", (event) => {
    const move = moves[event.key];
    if (!move || event.ctrlKey || event.altKey || event.metaKey) return;
    event.preventDefault();
    scene.zoom(from + move[0] * length, to + move[1] * length);
  });
  return figure;
}

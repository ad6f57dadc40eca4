// Numbers as people read them, and axes with round ticks.

const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
const TIME_UNITS = ["ns", "us", "ms", "s"];

/** @param {number} value @returns {string} */
function showCount(value) {
  return Math.round(value).toLocaleString("en");
}

/** @param {number} value @param {number} [digits] @returns {string} */
function showBytes(value, digits = 3) {
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), BYTE_UNITS.length - 1);
  const scaled = value / 1024 ** power;
  return `${Number(scaled.toPrecision(scaled < 1000 ? digits : Math.max(digits, 4)))} ${BYTE_UNITS[power]}`;
}

/** @param {number} nanoseconds @param {number} [digits] @returns {string} */
function showTime(nanoseconds, digits = 3) {
  const rounded = Number(nanoseconds.toPrecision(digits));
  const power = Math.min(Math.floor(Math.log10(Math.max(rounded, 1)) / 3), TIME_UNITS.length - 1);
  return `${Number((rounded / 1000 ** power).toPrecision(digits))} ${TIME_UNITS[power]}`;
}

/** @param {number} share @returns {string} */
function showShare(share) {
  return `${Number((share * 100).toPrecision(3))}%`;
}

/** The least of 1, 2 and 5 times a power of ten that is at least so much. @param {number} least @returns {number} */
function decimalStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
}

/** The same among powers of two. @param {number} least @returns {number} */
function binaryStep(least) {
  return 2 ** Math.ceil(Math.log2(Math.max(least, 1)));
}

/**
 * An axis with a tick at each multiple of `step`.
 * @param {number} from @param {number} to @param {number} step
 * @param {(value: number, digits: number) => string} show
 * @returns {Axis}
 */
function linearAxis(from, to, step, show) {
  /** @type {Axis["ticks"]} */
  const ticks = [];
  const first = Math.ceil(from / step - 1e-9);
  for (let index = 0; index < 12 && (first + index) * step <= to * (1 + 1e-12); index++) {
    ticks.push([(first + index) * step, show((first + index) * step, 12)]);
  }
  return { share: (value) => (value - from) / (to - from), ticks };
}

/**
 * An axis from 0 to the first tick that is at least `max`.
 * @param {number} max @param {(least: number) => number} round
 * @param {(value: number, digits: number) => string} show
 * @returns {Axis}
 */
function axisUpTo(max, round, show) {
  const step = round(max / 4 || 1);
  return linearAxis(0, Math.max(Math.ceil(max / step), 1) * step, step, show);
}

/**
 * An axis with ticks at powers of `base`, from the one below `min` to the one above `max`.
 * @param {[number, number]} extent @param {number} base @param {(value: number) => string} show
 * @returns {Axis}
 */
function logAxis([min, max], base, show) {
  const log = (/** @type {number} */ value) => Math.log(Math.max(value, 1)) / Math.log(base);
  const first = Math.floor(log(min) + 1e-9);
  const length = Math.max(Math.ceil(log(max) - 1e-9) - first, 1);
  /** @type {Axis["ticks"]} */
  const ticks = [];
  for (let power = 0; power <= length; power += Math.ceil(length / 6)) {
    ticks.push([base ** (first + power), show(base ** (first + power))]);
  }
  return { share: (value) => (log(value) - first) / length, ticks };
}

// The JSON that a page has for each run, and what the script makes of it.

interface RunData {
  start_ns: number;
  step_ns: number;
  files: string[];
  processes: string[];
  stacks: string[];
  kinds: [level: string, op: string][];
  cells: Record<"gap" | "file" | "process" | "stack" | "kind" | "count" | "bytes" | "time_ns", number[]>;
  calls: SlowCall[];
  maps: MapData[];
  cache: { cache_curve: { bytes: number; miss_ratio: number }[] } | null;
  cache_notes: string[];
}

interface SlowCall {
  id: number;
  op: string;
  time_ns: number;
  duration_ns: number;
  is_pending: boolean;
  bytes: number;
  file: number;
  process: number;
  path: string;
  by: string;
  summary: string;
  stack: string | null;
  source: string | null;
  functions: Part[];
  parts: Part[];
  more: number;
}

interface Part {
  kind: string;
  label: string;
  time_ns: number;
  duration_ns: number;
  queue_ns: number;
}

interface MapData {
  file: number;
  title: string;
  is_partial: boolean;
  start_ns: number;
  step_ns: number;
  start_bytes: number;
  step_bytes: number;
  rows: number;
  cells: [column: number, row: number, reads: number, writes: number][];
}

/** The events of one column that are alike. */
interface Cell {
  column: number;
  file: number;
  process: number;
  stack: number;
  level: string;
  op: string;
  count: number;
  bytes: number;
  time: number;
}

/** What the reader has chosen. */
interface State {
  /** The columns from `first` up to, but not including, `last`. */
  first: number;
  last: number;
  file: number | null;
  process: number | null;
  call: SlowCall | null;
  /** What the flame graph weighs, and the frames that it is zoomed to. */
  weight: string;
  frames: string[];
  /** By table: the column that it is sorted by, and whether the largest is first. */
  orders: Record<string, [column: number, isDescending: boolean]>;
}

/** What is drawn from. */
interface Scene {
  data: RunData;
  state: State;
  /** The cells that pass the state, and its time in nanoseconds. */
  cells: Cell[];
  from: number;
  to: number;
  change(changes: Partial<State>): void;
  zoom(from: number, to: number): void;
  /** The least and the greatest of these and of the other run's values for that chart. */
  extent(chart: string, values: number[]): [number, number];
}

interface Axis {
  /** From a value to a share of the axis's length. */
  share(value: number): number;
  ticks: [value: number, label: string][];
}

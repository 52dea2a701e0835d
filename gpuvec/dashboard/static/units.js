// Numbers with their units. Times are in seconds throughout the page.

export const TIME = [["ns", 1e-9], ["µs", 1e-6], ["ms", 1e-3], ["s", 1], ["min", 60], ["h", 3600], ["d", 86400]];
export const BYTES = [["B", 1], ["KiB", 2 ** 10], ["MiB", 2 ** 20], ["GiB", 2 ** 30]];
export const RATE = [["Mb/s", 1e-3], ["Gb/s", 1], ["Tb/s", 1e3], ["Pb/s", 1e6]];
export const SHARE = [["%", 0.01]];
export const COUNT = [["", 1]];

const COLUMNS = [
  [/_us$/, TIME.map(([name, size]) => [name, size * 1e6])],
  [/_gbytes_per_s$/, [["GB/s", 1]]],
  [/_per_s$/, COUNT],
  [/_s$/, TIME],
  [/_bytes$/, BYTES],
  [/_gpu_hours$/, [["GPU-h", 1]]],
  [/_joules$/, [["mJ", 1e-3], ["J", 1], ["kJ", 1e3], ["kWh", 3.6e6]]],
  [/_kwh$/, [["kWh", 1], ["MWh", 1e3]]],
  [/_watts$/, [["W", 1], ["kW", 1e3], ["MW", 1e6]]],
  [/utilization|_mfu$/, SHARE],
];

export function unitsOf(column) {
  return COLUMNS.find(([pattern]) => pattern.test(column))?.[1] ?? COUNT;
}

function unitFor(units, largest) {
  // 90 s reads better than 1.5 min.
  const suits = ([name, size]) => (largest || 1) >= size * (["min", "h", "d"].includes(name) ? 3 : 1);
  return units.findLast(suits) ?? units[0];
}

export function number(value, digits = 3) {
  const whole = Math.abs(value) >= 10 ** digits;
  return value.toLocaleString("en", whole ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: digits });
}

export function show(value, units = COUNT, digits = 3) {
  if (value === null || value === undefined) return "–";
  const [name, size] = unitFor(units, value);
  return `${number(value / size, digits)}${name && name !== "%" ? " " : ""}${name}`;
}

// A `show` for the numbers of one line or column, which all take the unit that suits `largest`.
export function showLike(largest, units = TIME, digits = 3) {
  const unit = [unitFor(units, largest)];
  return (value) => show(value, unit, digits);
}

// Times up to `end`, in one unit and to the same places, which are enough to show a span that is so `short`.
export function moments(end, short = end) {
  const [unit, size] = unitFor(TIME, end);
  const usual = end / size < 10 ? 3 : end / size < 100 ? 2 : 1;
  const places = Math.min(Math.max(usual, 1 - Math.floor(Math.log10(short / size || 1))), 6);
  return (time) => `${(time / size).toFixed(places)} ${unit}`;
}

export function plural(count, noun) {
  return `${show(count)} ${noun}${count === 1 ? "" : "s"}`;
}

function roundUp(value, factors) {
  const decade = 10 ** Math.floor(Math.log10(value));
  return decade * factors.find((factor) => factor * decade >= value * (1 - 1e-9));
}

// A round number for the top of a scale.
export function ceiling(value, units = COUNT) {
  const [, size] = unitFor(units, value);
  return value > 0 ? roundUp(value / size, [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10]) * size : size;
}

// At most about `most` round values for an axis, each with its label.
export function ticks(from, to, units, most) {
  const [name, size] = unitFor(units, to);
  const step = roundUp((to - from) / size / most, [1, 2, 5, 10]);
  const marks = [];
  for (let i = Math.ceil(from / size / step); i * step * size <= to * (1 + 1e-9); i++) {
    marks.push({ value: i * step * size, label: `${number(Math.abs(i * step), 7)} ${name}`.trim() });
  }
  return marks;
}

// `Math.max(...values)` overflows the stack on a long array.
export const largest = (values) => values.reduce((a, b) => Math.max(a, b), 0);
export const sum = (values) => values.reduce((a, b) => a + b, 0);

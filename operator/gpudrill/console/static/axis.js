// The vertical axis of a graph: its range, its ticks, and where a value goes on it.

import { STATES, digits, scale, suffixed } from "./units.js";

export function axis(values, unit, fromZero) {
  const numbers = values.filter((value) => typeof value === "number");
  return STATES[unit] ? ofStates(numbers, unit) : ofAmounts(numbers, unit, fromZero);
}

function ofStates(numbers, unit) {
  const states = [...new Set(numbers)].sort((a, b) => a - b);
  return {
    place: (value) => states.indexOf(value),
    range: [-0.5, states.length - 0.5],
    tickvals: states.map((_, index) => index),
    ticktext: states.map((state) => STATES[unit](state).replaceAll(" + ", " +<br>")),
  };
}

function ofAmounts(numbers, unit, fromZero) {
  let low = numbers.reduce((a, b) => Math.min(a, b), fromZero || !numbers.length ? 0 : Infinity);
  let high = numbers.reduce((a, b) => Math.max(a, b), low);
  // Noise is not blown up to fill the graph.
  const least = unit === "celsius" ? 10 : high === low ? Math.abs(high) / 10 || 1 : 0;
  const lacking = Math.max(least - (high - low), 0);
  [low, high] = low === 0 ? [0, high + lacking] : [low - lacking / 2, high + lacking / 2];

  const [divisor, suffix] = scale(unit, Math.max(Math.abs(low), Math.abs(high)));
  const rough = (high - low) / divisor / 4.5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max([1, 2, 5, 10].find((n) => n * power >= rough) * power, unit === "count" ? 1 : 0) * divisor;
  const margin = (high - low) * 0.06;
  const first = Math.ceil((low - margin) / step);
  const count = Math.min(Math.floor((high + margin) / step) - first + 1, 12);
  const tickvals = Array.from({ length: count }, (_, index) => (first + index) * step).filter(
    (at) => low < 0 || at >= 0,
  );
  return {
    place: (value) => value,
    range: [low - margin, high + margin],
    tickvals,
    ticktext: tickvals.map((at) => suffixed(digits(at / divisor, 6), suffix)),
  };
}

// An axis: where a value falls between 0 and 1, the value at such a place, and the round values to label.

const LOG_FACTORS = [[1], [1, 3], [1, 2, 5], [1, 1.5, 2, 3, 5, 7]];

export const extent = (values) =>
  values.reduce(([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);

function roundValues(low, high, wanted, smallestGap) {
  const rough = Math.max(high / wanted - low / wanted, smallestGap);
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(low / gap);
  const values = Array.from({ length: wanted + 1 }, (_, place) => +((first + place) * gap).toPrecision(15));
  const inside = [...new Set(values)].filter((value) => value >= low && value <= high);
  return inside.length ? inside : [low];
}

export function linear([low, high], wantedTicks, smallestGap = 0) {
  const halfSpan = high / 2 - low / 2; // the whole can overflow
  if (!(halfSpan > 0)) return { at: () => 0.5, value: () => low, ticks: [low].filter(Number.isFinite) };
  return {
    at: (value) => (value / 2 - low / 2) / halfSpan,
    value: (share) => low * (1 - share) + high * share,
    ticks: roundValues(low, high, wantedTicks, smallestGap),
  };
}

function logTicks(low, high, wanted) {
  const [first, last] = [Math.floor(Math.log10(low)), Math.log10(high)];
  if (last - first > wanted + 1) return roundValues(Math.log10(low), last, wanted, 1).map((n) => +`1e${n}`);
  const powers = Array.from({ length: last - first + 1 }, (_, place) => first + place);
  const sets = LOG_FACTORS.map((factors) =>
    powers
      .flatMap((power) => factors.map((factor) => +`${factor}e${power}`))
      .filter((value) => value >= low && value <= high),
  );
  return sets.find((ticks) => ticks.length >= Math.max(4, 0.6 * wanted)) ?? sets.at(-1);
}

export function logarithmic([low, high], wantedTicks, smallestGap = 0) {
  const exponents = linear([Math.log10(low), Math.log10(high)], 1);
  const ticks = high > 3 * low ? logTicks(low, high, wantedTicks) : null;
  return {
    at: (value) => exponents.at(Math.log10(value)),
    value: (share) => 10 ** exponents.value(share),
    ticks: ticks ?? linear([low, high], wantedTicks, smallestGap).ticks,
  };
}

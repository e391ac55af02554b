// Numbers and times, for reading.

export const count = (value) => value.toLocaleString("en-US");

export function number(value, digits = 5) {
  if (!Number.isFinite(value) || value === 0) return String(value);
  const size = Math.abs(value);
  if (size < 1e-3 || size >= 1e6) return value.toExponential(digits - 1).replace(/\.?0+e/, "e").replace("+", "");
  return String(Number(value.toPrecision(digits)));
}

export function ago(time) {
  const seconds = Math.max(Date.now() / 1000 - time, 0);
  const units = [["d", 86400], ["h", 3600], ["min", 60]];
  const [unit, size] = units.find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${Math.round(seconds / size)} ${unit} ago`;
}

// Numbers and times, for reading.

export const count = (value) => value.toLocaleString("en-US");

export const counted = (value, thing) => `${count(value)} ${thing}${value === 1 ? "" : "s"}`;

export const percent = (share) => `${number(100 * share, share < 0.1 ? 2 : 3)}%`;

export const naturally = new Intl.Collator("en", { numeric: true }).compare;

export function number(value, digits = 5) {
  if (!Number.isFinite(value) || value === 0) return String(value);
  const size = Math.abs(value);
  if (size < 1e-3 || size >= 1e6)
    return value
      .toExponential(digits - 1)
      .replace(/\.?0+e/, "e")
      .replace("+", "");
  return String(Number(value.toPrecision(digits)));
}

// With two digits of the spread, and the mean to the same place, as `caboose runs` gives them.
export function meanAndSpread(mean, std) {
  if (!(std >= 1e-5 && std < 1e7)) return `${number(mean)}${std === null ? "" : ` ± ${number(std, 2)}`}`;
  const decimals = Math.max(1 - Math.floor(Math.log10(std)), 0);
  return `${mean.toFixed(decimals)} ± ${std.toFixed(decimals)}`;
}

const compact = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 17 });

// For an axis, so never rounded.
export function label(value) {
  const size = Math.abs(value);
  if (size >= 1e15 || (size && size < 1e-3)) return value.toExponential().replace("+", "");
  return compact.format(value + 0);
}

export const ago = (time) => `${duration(Math.max(Math.round(Date.now() / 1000 - time), 1))} ago`;

export function duration(seconds) {
  if (seconds < 1e-3) return `${number(seconds * 1e6, 3)} µs`;
  if (seconds < 1) return `${number(seconds * 1e3, 3)} ms`;
  if (seconds < 100) return `${number(seconds, seconds < 10 ? 3 : 2)} s`;
  const minutes = Math.round(seconds / 60);
  if (minutes >= 48 * 60) return `${number(minutes / 1440, 3)} days`;
  return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

// With all its digits.
export const setting = (value) => (typeof value === "string" ? value : (JSON.stringify(value) ?? ""));

export const shortSetting = (value) =>
  typeof value === "number" && !Number.isInteger(value) ? number(value, 7) : setting(value);

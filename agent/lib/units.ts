/** Durations and sizes, as people write and read them. */

const UNIT_MS = { d: 86_400_000, h: 3_600_000, m: 60_000, s: 1000 };

export const DURATION_PATTERN = '^([0-9]{1,6}(\\.[0-9]{1,3})?[dhms]){1,4}$';
const duration = new RegExp(DURATION_PATTERN);

/** Reads `90s`, `1h30m` or `1.5d` as milliseconds. Zero is no duration. */
export function parseDurationMs(text: string): number | undefined {
  if (!duration.test(text)) return undefined;
  let totalMs = 0;
  for (const [, amount, unit] of text.matchAll(/([\d.]+)([dhms])/g)) {
    totalMs += Math.round(Number(amount) * UNIT_MS[unit as keyof typeof UNIT_MS]);
  }
  return totalMs || undefined;
}

/** The largest unit that fits twice, as kubectl prints ages: `45s`, `12m`, `3h`, `9d`. */
export function formatDuration(ms: number): string {
  const [unit, size] = Object.entries(UNIT_MS).find(([, size]) => ms >= 2 * size) ?? ['s', 1000];
  return `${Math.max(0, Math.floor(ms / size))}${unit}`;
}

/** Reads `100GB`, `64Gi` or `1.5 TiB`. As in Kubernetes, a unit without an i counts in thousands. */
export function parseSizeBytes(text: string): number | undefined {
  const [, amount, unit = '', binary] = /^(\d{1,7}(?:\.\d{1,3})?) ?([MGT])(i?)B?$/.exec(text) ?? [];
  return amount
    ? Math.round(Number(amount) * (binary ? 1024 : 1000) ** ('MGT'.indexOf(unit) + 2))
    : undefined;
}

/** In binary units: `512 B`, `1.5 GiB`. */
export function formatSize(bytes: number): string {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return power ? `${(bytes / 1024 ** power).toFixed(1)} ${'KMGT'[power - 1]}iB` : `${bytes} B`;
}

/** In binary units: `512 B`, `1.5 GiB`. */
export function formatSize(bytes: number): string {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return power ? `${(bytes / 1024 ** power).toFixed(1)} ${'KMGT'[power - 1]}iB` : `${bytes} B`;
}

/** A name as `boot/` takes it. Firmware sends backslashes, and slashes that lead or are doubled. */
export function bootPath(name: string): string {
  return name
    .split(/[/\\]/)
    .filter((segment) => segment !== '' && segment !== '.')
    .join('/');
}

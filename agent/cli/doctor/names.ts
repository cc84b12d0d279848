/** In the order of the report. Kept separate from the checks, so that `--help` does not load them. */
export const CHECK_NAMES = [
  'config',
  'agent',
  'interfaces',
  'ports',
  'dhcp',
  'pxes',
  'machines',
  'reservations',
  'loaders',
  'kernels',
  'k3s',
  'power',
  'disk',
  'store',
  'clock',
  'cluster',
  'hub',
] as const;

export type CheckName = (typeof CHECK_NAMES)[number];

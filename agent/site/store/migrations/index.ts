import leases from './001-leases.ts';
import assets from './002-assets.ts';
import inventory from './003-inventory.ts';
import pxes from './004-pxes.ts';
import machines from './005-machines.ts';
import sync from './006-sync.ts';

/** The store's format is the count of these that it has run. A released one never changes. */
export const MIGRATIONS: readonly string[] = [leases, assets, inventory, pxes, machines, sync];

import leases from './001-leases.ts';
import assets from './002-assets.ts';
import inventory from './003-inventory.ts';

/** The store's format is the count of these that it has run. A released one never changes. */
export const MIGRATIONS: readonly string[] = [leases, assets, inventory];

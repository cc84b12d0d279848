import { expect, test } from 'vitest';
import { CONTROLLER_LEASE, leaseHolder } from '../../agent/api/lease.ts';
import { resign } from '../../agent/hub/leader.ts';
import { startServer } from '../peers/sync/peers.ts';

test('a "hub run" that resigns frees its own Lease after a late renewal, and never that of another', async () => {
  const { admin } = await startServer();
  const { apiVersion, kind, ...metadata } = CONTROLLER_LEASE;
  await admin.create({ apiVersion, kind, metadata, spec: {} });

  /** The write arrives between the first read and the update that follows it. */
  async function holderAfter(write: object) {
    await admin.mergePatch(CONTROLLER_LEASE, { spec: { holderIdentity: 'first' } });
    let reads = 0;
    async function get(ref) {
      const lease = await admin.get(ref);
      if (++reads === 1) await admin.mergePatch(ref, { spec: write });
      return lease;
    }
    await resign({ ...admin, get }, 'first');
    return leaseHolder((await admin.get(CONTROLLER_LEASE))!);
  }
  expect(await holderAfter({ renewTime: '2027-01-01T00:00:00.000000Z' })).toBeUndefined();
  expect(await holderAfter({ holderIdentity: 'second' })).toBe('second');
});

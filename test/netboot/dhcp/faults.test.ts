import { describe, expect, test, vi } from 'vitest';
import { LINES_PER_WINDOW } from '../../../agent/lib/log.ts';
import { decodeMessage } from '../../../agent/netboot/dhcp/codec.ts';
import { MAX_STRANGERS } from '../../../agent/netboot/dhcp/pool.ts';
import { captured, CAPTURED_MAC } from './captures.ts';
import { HOUR, mac, message, newSite, ONE, ONLY, RANGE, SERVER } from './responder.ts';

const [A, B] = [mac(1), mac(2)];
const YEARS = 5 * 365 * 24 * HOUR;
const macs = (count: number, first = 0) => Array.from({ length: count }, (_, n) => mac(first + n));
const machinesOf = (list: string[]) => list.map((mac, n) => ({ name: `node-${n}`, macs: [mac] }));

describe('the store', () => {
  test('has each lease before its ACK, and machines that ask together share a commit', async () => {
    const site = newSite([RANGE], machinesOf(macs(100)));
    const write = vi.spyOn(site.store, 'write');
    const storedAtAck: number[] = [];
    site.wire.onSend = (packet) => {
      if (decodeMessage(packet)?.type === 'ack') storedAtAck.push(site.store.list().length);
    };
    await Promise.all(macs(100).map((from) => site.lease(from)));
    expect(storedAtAck).toEqual(Array(100).fill(100));
    expect(write).toHaveBeenCalledTimes(1);
  });

  test('is not written at rest, and loses a lease that has ended', async () => {
    const site = newSite();
    await site.lease(A);
    const write = vi.spyOn(site.store, 'write');
    site.restart();
    site.pass(11 * HOUR);
    await site.leaseWriter().tidy();
    expect(write).not.toHaveBeenCalled();
    site.pass(HOUR);
    await site.leaseWriter().tidy();
    expect(site.store.list()).toEqual([]);
  });

  test('that cannot be written refuses leases only to unlisted clients, and catches up later', async () => {
    const site = newSite([RANGE], machinesOf([A]));
    site.db.pragma('query_only = ON');
    const address = await site.lease(A);
    expect(address).toBeDefined();
    expect(await site.lease(B)).toBeUndefined();
    expect(site.counts.unsaved).toBe(1);
    expect(site.lines).toMatchObject([{ level: 'error', error: expect.stringContaining('readonly') }]);

    site.db.pragma('query_only = OFF');
    site.pass(10_000);
    await site.leaseWriter().tidy();
    expect(site.store.list()).toContainEqual(expect.objectContaining({ address, mac: A }));
    expect(await site.lease(B)).toBeDefined();
  });

  test('that is full still lets machines have their leases', async () => {
    const site = newSite([{ dhcp: 'server', range: '192.0.2.2-192.0.2.254' }], machinesOf(macs(250)));
    // A migration has left free pages.
    site.db.exec('VACUUM');
    site.db.pragma(`max_page_count = ${site.db.pragma('page_count', { simple: true })}`);
    expect(await Promise.all(macs(250).map((from) => site.lease(from)))).not.toContain(undefined);
    expect(site.lines).toMatchObject([{ level: 'error', error: expect.stringContaining('full') }]);
  });
});

test('a machine gets its address even if the boot logic throws', async () => {
  const site = newSite([ONE], machinesOf([CAPTURED_MAC]));
  site.boot.saw = site.boot.answer = () => {
    throw new Error('disk full');
  };
  expect(await site.lease(CAPTURED_MAC, { options: [...captured('ovmf-firmware-discover').options] })).toBe(
    ONLY,
  );
  expect(site.counts).toEqual({ offer: 1, ack: 1 });
});

describe.each([YEARS, -YEARS])('a clock that jumps by %i ms neither frees nor pins a lease', (jumpMs) => {
  async function expectEndIn(site: ReturnType<typeof newSite>, hours: number) {
    await site.leaseWriter().tidy();
    expect(site.store.list()).toMatchObject([{ mac: A, expiresAt: site.time.wall + hours * HOUR }]);
    site.restart();
    site.pass((hours - 1) * HOUR);
    expect(await site.lease(B)).toBeUndefined();
    site.pass(HOUR);
    expect(await site.lease(B)).toBe(ONLY);
  }

  test('while the agent runs', async () => {
    const site = newSite([ONE]);
    await site.lease(A);
    site.pass(2 * HOUR);
    site.time.wall += jumpMs;
    await expectEndIn(site, 10);
  });

  test('while it is stopped', async () => {
    const site = newSite([ONE]);
    await site.lease(A);
    site.time.wall += jumpMs;
    site.restart();
    await expectEndIn(site, 12);
  });
});

test('a lease that ended while the agent was stopped is free', async () => {
  const site = newSite([ONE]);
  await site.lease(A);
  site.pass(13 * HOUR);
  site.restart();
  expect(await site.lease(B)).toBe(ONLY);
});

describe('a flood of MACs', () => {
  test('that takes offers gives way to machines, and fills no log', async () => {
    const site = newSite([RANGE], machinesOf(macs(100)));
    await Promise.all(macs(2000, 1000).map((from) => site.send(message('discover', from))));
    const given = await Promise.all(macs(100).map((from) => site.lease(from)));
    expect(new Set(given.filter(Boolean)).size).toBe(100);
    expect(site.lines).toHaveLength(LINES_PER_WINDOW);
  });

  test.each(['keeps', 'declines'])('that %s leases leaves a quarter of the range', async (habit) => {
    const site = newSite([RANGE], machinesOf(macs(25)));
    for (const from of macs(300, 1000)) {
      const requested = await site.lease(from);
      if (habit === 'declines') await site.send(message('decline', from, { requested, server: SERVER }));
      site.pass(100);
    }
    expect(site.counts.ack).toBe(75);
    expect(await Promise.all(macs(25).map((from) => site.lease(from)))).not.toContain(undefined);
  });

  test('holds a bounded number of addresses in a vast range, and none once it is over', async () => {
    const site = newSite([{ dhcp: 'server', subnet: '198.18.0.0/15', range: '198.18.0.2-198.19.255.254' }]);
    for (const from of macs(MAX_STRANGERS + 2000))
      await site.send(message('discover', from, { giaddr: '198.18.0.1' }));
    expect(site.leaseWriter().bindings.sweep()).toHaveLength(MAX_STRANGERS);
    site.pass(HOUR);
    expect(site.leaseWriter().bindings.sweep()).toEqual([]);
  });
});

import { describe, expect, test } from 'vitest';
import type { Message } from '../../../agent/netboot/dhcp/codec.ts';
import { OPTION } from '../../../agent/netboot/dhcp/options.ts';
import { DECLINED_MS, OFFER_MS } from '../../../agent/netboot/dhcp/pool.ts';
import type { Machine } from './parts.ts';
import { HOUR, mac, message, newSite, ONE, ONLY, RANGE, SERVER } from './responder.ts';

const [A, B, C] = [mac(1), mac(2), mac(3)];
const RESERVED = '192.0.2.11';
const hexOptions = (reply?: Message) =>
  Object.fromEntries([...reply!.options].map(([code, value]) => [code, value.toString('hex')]));
const leaseSeconds = (reply?: Message) => reply?.options.get(OPTION.leaseTime)?.readUInt32BE();

describe('a lease', () => {
  test("comes by broadcast, with the network's settings and the machine's name", async () => {
    const network = {
      ...ONE,
      router: '192.0.2.254',
      dns: ['192.0.2.2', '192.0.2.3'],
      ntp: [SERVER],
      leaseTime: '256s',
    };
    const offer = await newSite([network], [{ name: 'ab', macs: [A] }]).send(message('discover', A));
    expect(offer).toMatchObject({ type: 'offer', yiaddr: ONLY, to: '255.255.255.255:68', file: '' });
    expect(hexOptions(offer)).toEqual({
      ...{ 1: 'ffffff00', 3: 'c00002fe', 6: 'c0000202c0000203', 12: '6162', 42: 'c0000201' },
      ...{ 51: '00000100', 54: 'c0000201', 58: '00000080', 59: '000000e0' },
    });
  });

  test('belongs to the MAC, whatever client id it sends', async () => {
    const site = newSite([ONE]);
    for (const id of ['firmware', 'installer']) {
      expect(await site.lease(A, { options: [[OPTION.clientId, Buffer.from(id)]] })).toBe(ONLY);
    }
    expect(site.asked).toEqual([]);
    expect(site.sightings.at(-1)).toEqual({ mac: A, kind: 'leased', address: ONLY });
  });

  test('is renewed or rebound by unicast, and ends when it is not', async () => {
    const site = newSite([ONE]);
    await site.lease(A);
    site.pass(11 * HOUR);
    const ack = await site.send(message('request', A, { ciaddr: ONLY }));
    expect(ack).toMatchObject({ type: 'ack', ciaddr: ONLY, yiaddr: ONLY, to: `${ONLY}:68` });
    site.pass(11 * HOUR);
    expect(await site.lease(B)).toBeUndefined();
    site.pass(HOUR);
    expect(await site.lease(B)).toBe(ONLY);
    expect(await site.send(message('request', A, { ciaddr: ONLY }))).toMatchObject({
      type: 'nak',
      to: '255.255.255.255:68',
    });
  });

  test('of which the store has no record is renewed only if its address is free and in the range', async () => {
    const site = newSite();
    expect((await site.send(message('request', A, { ciaddr: '192.0.2.150' })))?.type).toBe('ack');
    expect(await site.send(message('request', B, { ciaddr: '192.0.2.50' }))).toBeUndefined();
  });

  test('is confirmed, refused or left to another server after a reboot', async () => {
    const site = newSite();
    const reboot = async (from: string, requested?: string) =>
      (await site.send(message('request', from, { requested })))?.type;
    const address = await site.lease(A, { requested: '192.0.2.150' });
    expect(await reboot(A, address)).toBe('ack');
    expect(await reboot(A, '192.0.2.151')).toBe('nak');
    expect(await reboot(B, address)).toBe('nak');
    expect(await reboot(B, '198.51.100.7')).toBe('nak');
    expect(await reboot(B, '192.0.2.151')).toBeUndefined();
  });

  test('is released by its holder only', async () => {
    const site = newSite([ONE]);
    await site.lease(A);
    await site.send(message('release', B, { ciaddr: ONLY, server: SERVER }));
    await site.send(message('release', A, { ciaddr: ONLY, server: '192.0.2.2' }));
    expect(site.counts.released).toBeUndefined();
    await site.send(message('release', A, { ciaddr: ONLY, server: SERVER }));
    await site.leaseWriter().commit();
    expect(site.store.list()).toEqual([]);
    site.pass(1000);
    expect(await site.lease(B)).toBe(ONLY);
  });

  test('that is declined goes to nobody for a while', async () => {
    const site = newSite([ONE]);
    await site.lease(A);
    await site.send(message('decline', A, { requested: ONLY, server: SERVER }));
    expect(site.sightings.at(-1)).toEqual({ mac: A, kind: 'declined', address: ONLY });
    expect(await site.lease(A)).toBeUndefined();
    site.pass(DECLINED_MS);
    expect(await site.lease(A)).toBe(ONLY);
  });

  test('is not part of the answer to an INFORM', async () => {
    const site = newSite();
    const ack = await site.send(message('inform', A, { ciaddr: '192.0.2.50' }));
    expect(ack).toMatchObject({ type: 'ack', yiaddr: '0.0.0.0', to: '192.0.2.50:68' });
    expect(hexOptions(ack)).toEqual({ 1: 'ffffff00', 54: 'c0000201' });
    expect(await site.send(message('inform', A, { ciaddr: '203.0.113.9' }))).toBeUndefined();
  });
});

test('a relayed INFORM is answered at the client, not at the relay', async () => {
  const site = newSite([{ dhcp: 'server', subnet: '198.51.100.0/24' }]);
  const ack = await site.send(message('inform', A, { ciaddr: '198.51.100.9', giaddr: '198.51.100.1' }));
  expect(ack).toMatchObject({ type: 'ack', to: '198.51.100.9:68' });
});

describe('a range', () => {
  test('holds an offer until it lapses, or the client picks another server', async () => {
    const site = newSite([ONE]);
    await site.send(message('discover', A));
    expect(await site.lease(B)).toBeUndefined();
    site.pass(OFFER_MS);
    expect((await site.send(message('discover', B)))?.yiaddr).toBe(ONLY);
    expect(
      await site.send(message('request', B, { requested: '192.0.2.9', server: '192.0.2.2' })),
    ).toBeUndefined();
    site.pass(1000);
    expect(await site.lease(C)).toBe(ONLY);
  });

  test("leaves out reservations, servers and all that is not a subnet's host, then says it is used up", async () => {
    const machines: Machine[] = Array.from({ length: 260 }, (_, n) => ({ name: `m${n}`, macs: [mac(n)] }));
    const network = {
      dhcp: 'server',
      range: '192.0.2.0-192.0.3.9',
      router: '192.0.2.254',
      dns: ['192.0.2.2'],
    };
    const site = newSite([network], [...machines, { name: 'away', macs: [], address: '192.0.2.3' }]);
    const given = await Promise.all(machines.map(({ macs }) => site.lease(macs[0]!)));
    const expected = Array.from({ length: 250 }, (_, n) => `192.0.2.${n + 4}`);
    expect(given.filter(Boolean).sort()).toEqual(expected.sort());
    expect(site.store.list().map(({ address }) => address)).toHaveLength(250);
    expect(site.counts.exhausted).toBe(10);
    expect(site.sightings).toContainEqual({
      mac: mac(259),
      kind: 'no-address',
      reason: expect.stringContaining('used up'),
    });
  });
});

describe('a reservation', () => {
  test("needs no range, and is shared by the machine's MACs", async () => {
    const site = newSite([{ dhcp: 'server' }], [{ name: 'node', macs: [A, B], address: RESERVED }]);
    expect([await site.lease(A), await site.lease(B), await site.lease(C)]).toEqual([
      RESERVED,
      RESERVED,
      undefined,
    ]);
    expect(site.sightings.at(-1)).toMatchObject({
      kind: 'no-address',
      reason: expect.stringContaining('no range'),
    });
  });

  test('that one card declines stays with the card that uses it', async () => {
    const site = newSite([ONE], [{ name: 'node', macs: [A, B], address: RESERVED }]);
    await site.lease(A);
    await site.lease(B);
    await site.send(message('decline', B, { requested: RESERVED }));
    expect(await site.lease(B)).toBe(ONLY);
    expect((await site.send(message('request', A, { ciaddr: RESERVED })))?.type).toBe('ack');
  });

  test('that is still leased to another is waited for on a short lease', async () => {
    const machines: Machine[] = [];
    const site = newSite([RANGE], machines);
    const address = await site.lease(B);
    machines.push({ name: 'node', macs: [A], address });
    const stopgap = await site.lease(A);
    expect(stopgap).not.toBe(address);
    expect(leaseSeconds(await site.send(message('request', A, { ciaddr: stopgap })))).toBe(300);

    expect((await site.send(message('request', B, { ciaddr: address })))?.type).toBe('nak');
    expect((await site.send(message('request', A, { ciaddr: stopgap })))?.type).toBe('nak');
    expect(await site.lease(A)).toBe(address);
    expect(site.store.list()).toMatchObject([{ address, mac: A }]);
  });

  test('passes to replacement hardware at once, after a restart too', async () => {
    const node = { name: 'node', macs: [A], address: RESERVED };
    const site = newSite([{ dhcp: 'server' }], [node]);
    await site.lease(A);
    site.restart();
    node.macs = [B];
    expect(await site.lease(B)).toBe(RESERVED);
  });

  test.each(['198.51.100.7', SERVER, '192.0.2.255'])(
    'of %s is not given, and the timeline says why',
    async (address) => {
      const site = newSite([{ dhcp: 'server' }], [{ name: 'node', macs: [A], address }]);
      expect(await site.lease(A)).toBeUndefined();
      expect(site.sightings).toMatchObject([
        { kind: 'no-address', reason: expect.stringContaining(address) },
      ]);
    },
  );
});

test("a returning agent's renewal keeps the address taken, and never overrides another MAC's lease", async () => {
  const network = { ...ONE, leaseTime: '2h' };
  const [active, returned, rival] = [newSite([network]), newSite([network]), newSite([network])];
  const pass = (ms: number) => [active, returned, rival].forEach((site) => site.pass(ms));
  for (const site of [active, returned]) await site.lease(A);
  pass(HOUR);
  await Promise.all([returned.lease(A), rival.lease(C)]);
  for (const site of [rival, returned]) await active.leaseWriter().learn(site.store.list());
  pass(1.5 * HOUR);
  expect([await active.lease(B), await active.lease(A)]).toEqual([undefined, ONLY]);
});

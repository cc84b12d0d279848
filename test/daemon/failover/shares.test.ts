/** Three DHCP servers, each on a real store, serve one network in turns. Those that are on follow the active one. */
import { expect, test } from 'vitest';
import { ownShare, sharesOf } from '../../../agent/daemon/failover/shares.ts';
import { OPTION } from '../../../agent/netboot/dhcp/options.ts';
import { scratchLedger } from '../../../agent/site/store/ledger.ts';
import { createDice } from '../../model/dice.ts';
import { HOUR, ip, mac, message, newSite, SERVER } from '../../netboot/dhcp/responder.ts';

const LEASE_MS = 2 * HOUR;
const PXE_CLIENT = { options: [[OPTION.vendorClass, Buffer.from('PXEClient')]] as [number, Buffer][] };

function threeAgents(range: string) {
  const on = new Set<string>();
  const agents = ['a', 'b', 'c'].map((host) => {
    const { facts } = scratchLedger();
    const share = () => ownShare(facts, host);
    const site = newSite([{ dhcp: 'server', range, leaseTime: '2h' }], [], {
      allInStep: () =>
        share()
          .others()
          .every((other) => on.has(other)),
      isOwn: (address) => share().has(address),
    });
    site.db.pragma('synchronous = OFF');
    return { ...site, host, facts, share };
  });
  type Agent = (typeof agents)[number];
  let [active] = agents;

  function replicate() {
    for (const { host, store, facts } of agents) {
      if (host === active.host || !on.has(host)) continue;
      store.write(
        active.store.list(),
        store.list().map(({ address }) => address),
      );
      facts.set('shares', active.facts.get('shares'));
    }
  }

  /** After a power cut, these return, and the first is active. */
  async function start(first: Agent, ...standbys: Agent[]) {
    on.clear();
    (active = first).restart();
    for (const { host, store, facts } of standbys) {
      await active.leaseWriter().learn(store.list());
      active.share().admit(host, sharesOf(facts));
    }
    for (const { host } of standbys) on.add(host);
    replicate();
  }
  const pass = (ms: number) => agents.forEach((agent) => agent.pass(ms));
  return { agents, start, replicate, pass, active: () => active };
}

test('no address is leased twice, in whatever order the agents lose power and return', async () => {
  let [leased, reused] = [0, 0];
  for (let seed = 1; seed <= 12; seed++) {
    const dice = createDice(seed);
    const { agents, start, replicate, pass, active } = threeAgents('192.0.2.100-192.0.2.131');
    await start(agents[0], agents[1], agents[2]);
    /** What the clients believe. A client that is switched off keeps its lease. */
    const holders = new Map<string, { client: string; untilMs: number }>();
    /** Each client asks for the address that an agent which was off is least likely to know of. */
    let newest: string | undefined;
    const heldBy = (client: string) =>
      [...holders].find(([, one]) => one.client === client && one.untilMs > active().time.wall)?.[0];

    function acknowledged(client: string, address: string | undefined) {
      if (!address) return;
      const before = holders.get(address);
      if (before && before.client !== client) {
        expect(before.untilMs, `seed ${seed}, ${address}`).toBeLessThanOrEqual(active().time.wall);
        reused++;
      }
      // A client has one address at a time.
      for (const one of holders.values()) if (one.client === client) one.untilMs = 0;
      if (before?.client !== client) newest = address;
      holders.set(address, { client, untilMs: active().time.wall + LEASE_MS });
      leased++;
    }
    async function ask(client: string) {
      acknowledged(client, await active().lease(client, { requested: newest }));
    }
    async function renew(client: string) {
      const ciaddr = heldBy(client);
      const reply = ciaddr ? await active().send(message('request', client, { ciaddr })) : undefined;
      acknowledged(client, reply?.type === 'ack' ? reply.yiaddr : undefined);
    }
    async function release(client: string) {
      const ciaddr = heldBy(client);
      if (!ciaddr) return;
      holders.get(ciaddr)!.untilMs = 0;
      await active().send(message('release', client, { ciaddr }));
    }
    // Time passes only here, so no agent serves for a lease time and turns to its last resort.
    async function cutPower() {
      pass(dice.between(0, 40) * 60_000);
      const first = dice.pick(agents);
      await start(first, ...agents.filter((agent) => agent !== first && dice.chance(0.6)));
    }

    const events = [ask, ask, renew, renew, release, cutPower];
    for (let step = 0; step < 400; step++) {
      await dice.pick(events)(mac(Math.floor(step / 10) + dice.between(1, 6)));
      await active().leaseWriter().tidy();
      replicate();
    }
  }
  expect(Math.min(leased / 10, reused)).toBeGreaterThan(50);
}, 120_000);

test('a client keeps its address at an agent that is alone, also after its lease has ended', async () => {
  const { agents, start, replicate, pass } = threeAgents('192.0.2.100-192.0.2.199');
  const clients = Array.from({ length: 60 }, (_, at) => mac(at + 1));
  const leaseAll = async (agent: (typeof agents)[number]) => {
    const addresses = [];
    for (const client of clients) addresses.push(await agent.lease(client));
    return addresses;
  };
  await start(agents[0], agents[1], agents[2]);
  const addresses = await leaseAll(agents[0]);
  replicate();
  pass(2 * LEASE_MS);
  await start(agents[2]);
  for (let round = 0; round < 3; round++) await agents[2].leaseWriter().tidy();
  expect([addresses.includes(undefined), await leaseAll(agents[2])]).toEqual([false, addresses]);
});

test('a client that has just released its address gets it again, and no other client does', async () => {
  const { agents, start } = threeAgents('192.0.2.100-192.0.2.199');
  const [a] = agents;
  await start(a, agents[1], agents[2]);
  const address = await a.lease(mac(1));
  await a.send(message('release', mac(1), { ciaddr: address }));
  await a.leaseWriter().tidy();
  expect(await a.lease(mac(2), { requested: address })).not.toBe(address);
  expect(await a.lease(mac(1))).toBe(address);
});

test('the offer of an ended lease is honoured after a tidying, on a site of one box', async () => {
  const { agents, start, pass } = threeAgents('192.0.2.100-192.0.2.199');
  const [a] = agents;
  const requested = await a.lease(mac(1));
  pass(2 * LEASE_MS);
  await start(a);
  expect((await a.send(message('discover', mac(1))))?.yiaddr).toBe(requested);
  await a.leaseWriter().tidy();
  expect((await a.send(message('request', mac(1), { requested, server: SERVER })))?.type).toBe('ack');
});

test('an address whose lease has reached no standby is not leased again by its owner', async () => {
  const { agents, start, replicate } = threeAgents('192.0.2.100-192.0.2.199');
  const [a, b, c] = agents;
  await start(a, b, c);
  const requested = ip('192.0.2.101');
  expect(b.share().has(requested)).toBe(true);
  a.wire.onSend = replicate;
  await a.send(message('discover', mac(1), { requested }));
  a.wire.onSend = () => {};
  expect((await a.send(message('request', mac(1), { requested, server: SERVER })))?.type).toBe('ack');
  await start(b);
  expect(await b.lease(mac(2), { requested })).toMatch(/^192\.0\.2\.(?!101)/);
});

test('when its share is used up, an agent that is alone still boots a box, and warns', async () => {
  const { agents, start, pass } = threeAgents('192.0.2.100-192.0.2.107');
  const [a, b, c] = agents;
  await start(a, b, c);
  await start(c);
  const given = [await c.lease(mac(1)), await c.lease(mac(2)), await c.lease(mac(3))];
  expect(given.map(Boolean)).toEqual([true, true, false]);
  expect(c.lines).toMatchObject([{ reason: expect.stringContaining("start the site's other agents") }]);
  expect(await c.lease(mac(4), PXE_CLIENT)).toMatch(/^192/);
  expect(JSON.stringify(c.lines.at(-1))).toContain('an absent agent may lease too');
  pass(LEASE_MS);
  expect(await c.lease(mac(3))).toMatch(/^192/);
});

test('an agent that takes over with an old store learns who was given a part of a share', async () => {
  const { agents, start } = threeAgents('192.0.2.100-192.0.2.199');
  const [a, b, c] = agents;
  await start(a, b);
  await start(a, c);
  await start(b, a);
  const owners = Array.from({ length: 32 }, (_, at) =>
    agents.filter((agent) => agent.share().has(ip(`192.0.2.${at}`))),
  );
  expect(owners.map(({ length }) => length)).toEqual(Array(32).fill(1));
});

test('no two stores claim a part, wherever the evening out of the shares is cut short', () => {
  let moved = 0;
  for (let seed = 1; seed <= 40; seed++) {
    const dice = createDice(seed);
    const agents = [...'abcdefgh'].map((host) => ({ host, facts: scratchLedger().facts }));
    let [active] = agents;
    let standbys: typeof agents = [];
    const share = () => ownShare(active.facts, active.host);
    const copyTo = ({ facts }: typeof active) => facts.set('shares', active.facts.get('shares'));
    const hasCopy = ({ facts }: typeof active) => facts.get('shares') === active.facts.get('shares');

    function join(agent: typeof active) {
      if (agent === active || standbys.includes(agent)) return;
      share().admit(agent.host, sharesOf(agent.facts));
      standbys.push(agent);
    }
    function rebalance() {
      const hosts = standbys.map(({ host }) => host);
      const isWhole = share()
        .others()
        .every((host) => hosts.includes(host));
      if (!isWhole || !standbys.every(hasCopy)) return;
      share().rebalance(hosts);
      if (!standbys.every(hasCopy)) moved++;
    }
    function cutPower() {
      [active, standbys] = [dice.pick(agents.filter(({ facts }) => facts.get('shares'))), []];
    }

    join(agents[1]);
    for (let step = 0; step < 60; step++) {
      if (dice.chance(0.2)) cutPower();
      for (const agent of agents) if (dice.chance(0.5)) join(agent);
      for (const agent of standbys) if (dice.chance(0.8)) copyTo(agent);
      rebalance();
      const claimed = agents.flatMap(({ host, facts }) =>
        sharesOf(facts).flatMap(([owner], part) => (owner === host ? part : [])),
      );
      if (new Set(claimed).size < claimed.length) expect.fail(`seed ${seed}, step ${step}`);
    }
  }
  expect(moved).toBeGreaterThan(100);
});

test('a part that its owner gave away without knowing that it was vacant stays given', () => {
  const [ofA, ofB] = [scratchLedger().facts, scratchLedger().facts];
  ofB.set('shares', JSON.stringify(Array(32).fill(['b', 0])));
  ownShare(ofB, 'b').admit('c', []);
  const given = sharesOf(ofB);
  ofA.set('shares', JSON.stringify(given.map(([host, moves]) => [host === 'c' ? '' : host, moves])));
  ownShare(ofA, 'a').admit('b', given);
  expect(sharesOf(ofA)).toEqual(given);
});

test('the share of a host is taken over once it has been gone for the whole wait', () => {
  const share = ownShare(scratchLedger().facts, 'a');
  for (const host of ['b', 'c']) share.admit(host, []);
  share.takeAbandoned(['b', 'c'], 0, 100);
  share.takeAbandoned(['b'], 50, 100);
  expect(share.others()).toEqual(['b', 'c']);
  share.takeAbandoned(['b', 'c'], 101, 100);
  expect(share.others()).toEqual(['c']);
});

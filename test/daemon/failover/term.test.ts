/** An active agent's term on a real store, and standbys that join it on loopback. The clock stands still, so none times out. */
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { setImmediate } from 'node:timers/promises';
import { expect, onTestFinished, test, vi } from 'vitest';
import { LIMITS } from '../../../agent/api/limits.ts';
import type { Agent } from '../../../agent/daemon/agent.ts';
import { sharesOf } from '../../../agent/daemon/failover/shares.ts';
import { beginTerm } from '../../../agent/daemon/failover/term.ts';
import { systemClock as clock } from '../../../agent/lib/clock.ts';
import { openLeaseWriter } from '../../../agent/netboot/dhcp/lease-writer.ts';
import type { LeaseKeeper } from '../../../agent/peers/cluster/lease-keeper.ts';
import { countEdits } from '../../../agent/site/edits/edit-counts.ts';
import { holdingsOf } from '../../../agent/site/edits/returned.ts';
import { createAgentKeys } from '../../../agent/site/installer/agent-keys.ts';
import { migrate, STORE_VERSION } from '../../../agent/site/store/migrations/index.ts';
import { openSnapshot } from '../../../agent/site/store/snapshot.ts';
import { createStore } from '../../../agent/site/store/store.ts';
import { eventually } from '../../lab/eventually.ts';
import { install } from '../../site/firmware.ts';
import { macOf, pxe, startSite } from '../../site/lone-agent.ts';

vi.spyOn(clock, 'monotonic').mockReturnValue(0);

function storeOf(snapshot: Buffer = Buffer.alloc(0)) {
  const db = openSnapshot(snapshot);
  migrate(db);
  return createStore(db, clock);
}

async function activeAgent({ isWritable = true, owners = [] as string[] } = {}) {
  const active = await startSite({}, async ({ store, signal }) => countEdits(store, signal));
  await active.apply(pxe());
  await install(active, macOf(1));
  const [site, db, ending] = [active.site(), active.db(), new AbortController()];
  const { store, log } = site;
  const takesWrites = (takes: boolean) => db.pragma(`query_only = ${!takes}`);
  const { pin } = createAgentKeys(store.facts).current();
  const shares = Array.from({ length: 32 }, (_, at) => [owners[at % owners.length], 1]);
  if (owners.length > 0) store.facts.set('shares', JSON.stringify(shares));
  takesWrites(isWritable);

  const lease = { epoch: undefined as string | undefined };
  const keeper = { holds: () => true, seen: () => lease, onRound() {}, wake() {} } as unknown as LeaseKeeper;
  const handOver = vi.fn();
  const parts = { config: site.config(), identity: 'active/0', keeper, handOver, log };
  const term = beginTerm(
    { ...parts, isAlert: () => true, isFenced: false, signal: ending.signal },
    store,
    db,
  );
  term.dhcp.onOthersLeases(openLeaseWriter(store.leases, clock, log, term.dhcp).learn);
  const server = createServer(term.listener({ site } as Agent));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => (ending.abort(), server.close().closeAllConnections()));
  const ask = (path: string, body?: string) =>
    fetch(`http://127.0.0.1:${(server.address() as AddressInfo).port}${path}`, {
      ...{ method: body ? 'POST' : 'GET', body, signal: ending.signal },
      headers: { connection: 'close' },
    });

  function tick() {
    term.tick();
    lease.epoch = term.epochDue() ?? lease.epoch;
  }

  /** Gives the refusal, if there is one. Otherwise the standby follows the store while `goesOn`. */
  async function join(host: string, own = storeOf(), goesOn = () => true) {
    const joining = JSON.stringify({ ...holdingsOf(own), shares: sharesOf(own.facts) });
    const answer = await ask(`/join?agent=${host}&format=${STORE_VERSION}`, joining);
    if (!answer.ok) return answer.text();
    void follow(host, goesOn).catch(() => undefined);
  }

  async function follow(host: string, goesOn: () => boolean) {
    for (let [version, assets] = [-1, '']; goesOn();) {
      const answer = await ask(`/store?agent=${host}&has=${version}&assets=${assets}`);
      const [head] = (await answer.text()).split('\n', 1);
      if (head) ({ version } = JSON.parse(head));
      assets = answer.headers.get('pxelet-assets')!;
    }
  }

  tick();
  return {
    ...{ store, term, pin, takesWrites, handOver, join, tick },
    copy: () => storeOf(db.serialize()),
    repliesAtOnce: () => Promise.race([term.dhcp.replicated().then(() => true), setImmediate(false)]),
  };
}

test.each([
  ['is new', false],
  ['has an edit', true],
])(
  'while the disk takes no writes, a standby that %s is refused and holds back no reply, and joins later',
  async (_, hasEdit) => {
    const active = await activeAgent();
    const own = hasEdit ? active.copy() : storeOf();
    countEdits(own, new AbortController().signal);
    if (hasEdit) own.secrets.saveLocal('login', { password: 'new' });
    active.takesWrites(false);
    const refusal = await active.join('standby', own);
    expect(await active.repliesAtOnce()).toBe(true);
    expect(refusal).toContain('the active agent cannot write its store');

    active.takesWrites(true);
    expect(await active.join('standby', own)).toBeUndefined();
    await eventually(() => active.term.successors().length > 0);
    expect([active.term.dhcp.allInStep(), active.store.secrets.names()]).toEqual([true, own.secrets.names()]);
  },
);

test('an agent that begins its term on a disk that takes no writes names its key, and records the term later', async () => {
  const active = await activeAgent({ isWritable: false });
  expect([active.term.pin(), active.term.holdsLease()]).toEqual([active.pin, false]);
  active.takesWrites(true);
  active.tick();
  expect([active.store.facts.get('servedBy'), active.term.holdsLease()]).toEqual(['active/0', true]);
});

test('a standby with a share and no news gets a copy from an agent that cannot write, which then hands over', async () => {
  const active = await activeAgent({ isWritable: false, owners: ['active', 'standby'] });
  expect(await active.join('standby', active.copy())).toBeUndefined();
  await eventually(() => (active.tick(), active.handOver.mock.calls.length > 0));
});

test('an agent whose disk stops taking writes hands over to a standby that is ready, unless it has recovered', async () => {
  const active = await activeAgent({ owners: ['active', 'standby'] });
  function failWrite() {
    active.takesWrites(false);
    expect(() => active.store.pxes.save('more', {}, 'site')).toThrow('readonly');
    active.tick();
  }
  failWrite();
  active.takesWrites(true);
  await active.join('standby', active.copy());
  await eventually(() => (active.tick(), active.term.successors().length > 0));
  expect(active.handOver).not.toHaveBeenCalled();
  failWrite();
  expect(active.handOver).toHaveBeenCalled();
});

test.each([
  [2, 8],
  [4, 6],
  [LIMITS.standbys, 1],
])('with %d standbys, each agent has at least %d of the 32 parts', async (count, least) => {
  const active = await activeAgent();
  const hosts = Array.from({ length: count }, (_, at) => `standby-${at}`);
  for (const host of hosts) expect(await active.join(host)).toBeUndefined();
  await eventually(() => {
    const owners = sharesOf(active.store.facts).map(([host]) => host);
    const sizes = ['active', ...hosts].map((host) => owners.filter((owner) => owner === host).length);
    expect(Math.min(...sizes)).toBeGreaterThanOrEqual(least);
    expect([sizes.reduce((sum, size) => sum + size), active.term.dhcp.allInStep()]).toEqual([32, true]);
  });
});

test('a part changes hands only once its owner has stored that it is vacant', async () => {
  const active = await activeAgent({ owners: ['standby'] });
  const count = (host: string) => sharesOf(active.store.facts).filter(([owner]) => owner === host).length;
  for (let round = 0; round < 3; round++) active.tick();
  expect([count('standby'), active.term.dhcp.allInStep()]).toEqual([32, false]);

  await active.join('standby', active.copy(), () => count('standby') === 32);
  await eventually(() => count('standby') < 32);
  for (let round = 0; round < 3; round++) active.tick();
  expect([count('standby'), count('active')]).toEqual([31, 0]);

  await active.join('standby', active.copy());
  await eventually(() => count('active') === 8);
});

/**
 * Promise 2 as a model: whatever is edited, lost or restored, a box gets an installer only when one was
 * asked for, and in the end gets every one that was. PXELET_MODEL_RUNS sets how many runs there are.
 */
import { copyFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { API_VERSION } from '../../agent/api/names.ts';
import { siteCrds } from '../../agent/api/site-crds.ts';
import { machineEntries } from '../../agent/api/spec.ts';
import { connect, type KubeClient } from '../../agent/kube/client.ts';
import { ensureCrds } from '../../agent/kube/ensure.ts';
import { systemClock } from '../../agent/lib/clock.ts';
import { messageOf } from '../../agent/lib/errors.ts';
import { clusterAdapter } from '../../agent/peers/cluster/adapter.ts';
import { runPeer } from '../../agent/peers/peer.ts';
import { createFences } from '../../agent/site/machines/fences.ts';
import { setField } from '../../agent/site/merge/fields.ts';
import { openDatabase } from '../../agent/site/store/database.ts';
import { storePath } from '../../agent/site/store/files.ts';
import { createStore } from '../../agent/site/store/store.ts';
import { type ApiServer, startApiServer } from '../lab/apiserver.ts';
import { eventually } from '../lab/eventually.ts';
import { agentKubeconfig } from '../lab/rbac.ts';
import { recorder } from '../netboot/served.ts';
import { download, FIRMWARE, loadScript, post, powerOn } from '../site/firmware.ts';
import { BOOT, GRUB, macOf, pxe, startSite } from '../site/lone-agent.ts';

const SEEDS = Array.from({ length: Number(process.env.PXELET_MODEL_RUNS ?? 8) }, (_, index) => index + 1);
const STEPS = 80;
const HOST = { name: 'agent-host', machineId: 'model' };

/** A physical box. An entry lists some of its NICs, under a name that may change. */
interface Box {
  id: number;
  nics: string[];
  /** One install has been asked for, and not yet given or taken back. */
  asked: boolean;
  installed: boolean;
  /** Its record went with the store while no peer had it, so listing it again asks for an install. */
  forgotten?: boolean;
}

let server: ApiServer;
let admin: KubeClient;
const seen = { installs: 0, refusals: 0, conflicts: 0, losses: 0, restores: 0 };
const closing = new AbortController();

beforeAll(async () => {
  server = await startApiServer();
  admin = await connect(server.kubeconfig, closing.signal);
  await ensureCrds(admin, siteCrds(), recorder({}).parts.log);
});

afterAll(() => {
  closing.abort();
  expect(Object.values(seen), JSON.stringify(seen)).not.toContain(0);
});

function seeded(seed: number) {
  let state = seed * 0x9e3779b1;
  const below = (limit: number) => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return Math.floor((state / 2 ** 32) * limit);
  };
  return { below, pick: <T>(items: readonly T[]) => items[below(items.length)] };
}

test.concurrent.each(SEEDS)('seed %i', { timeout: 600_000 }, async (seed) => {
  const { below, pick } = seeded(seed);
  const namespace = `model-${seed}`;
  const ref = { apiVersion: API_VERSION, kind: 'PXE', namespace, name: 'workers' };
  const trail: string[] = [];
  let online = true;
  const kubeconfig = await agentKubeconfig(server, namespace);
  const site = await startSite({ cluster: { kubeconfig, namespace } }, async (running) => {
    const adapter = { ...clusterAdapter(running, HOST), progressDelayMs: 0 };
    if (online) await runPeer(running, adapter, HOST)(running.signal, () => {});
  });
  const boxes: Box[] = [1, 2, 3, 4].map((id) => ({
    id,
    nics: [0, 1, 2].map((nic) => macOf(id * 16 + nic)),
    asked: false,
    installed: false,
  }));
  const backup = join(site.assetDir, 'backup.db');
  let [serial, hasBackup] = [0, false];

  const spec = () => site.site().store.pxes.get('workers')!.spec;
  const entryOf = (box: Box) =>
    machineEntries(spec()).find(({ macs }) => macs.some((mac) => box.nics.includes(mac)));
  const edit = (path: string[], value: unknown) =>
    site.apply({ ...pxe(), spec: setField(spec(), path, value) });
  const listed = () => boxes.filter(entryOf);

  /** A box that is listed and has never been installed is asked for; one that is not listed is not. */
  function noteListing(before: Box[]) {
    for (const box of boxes) {
      if (!entryOf(box)) box.asked = false;
      else if (!before.includes(box)) box.asked = !box.installed || box.forgotten === true;
    }
  }

  async function settle() {
    if (!online) await site.restart(() => (online = true));
    await eventually(async () => {
      const [copy, machines] = [await admin.get(ref), await admin.list({ ...ref, kind: 'PXEMachine' })];
      const { store, peers } = site.site();
      expect(peers.get('cluster')!.link).toBe('connected');
      expect(store.sync.cluster.state('workers').revision).toBe(store.pxes.revisionOf('workers'));
      expect(copy!.status).toMatchObject({ observedGeneration: copy!.metadata.generation });
      if (spec().suspend || site.ready().status === 'False') return;
      const records = (items: object[]) =>
        JSON.parse(
          JSON.stringify(
            Object.fromEntries(
              items.map(({ metadata, status }: never) => [metadata['name'], [status['install']]]),
            ),
          ),
        );
      expect(records(machines.items)).toEqual(records(site.ask().machines()));
    });
  }

  /** Leaves every record at the cluster, which is all that a lost store can be refilled from. */
  async function shareAll(take: 'site' | 'cluster' = 'site') {
    await settle();
    if (site.ask().conflicts().length) await site.ask().resolve('workers', take);
    await edit(['suspend'], undefined);
    await settle();
  }

  async function boot(box: Box) {
    const mac = pick(entryOf(box)?.macs ?? box.nics);
    const { booted, done } = await powerOn(site, mac, pick(Object.values(FIRMWARE)));
    trail.push(`  box ${box.id} booted ${booted}`);
    if (!booted.startsWith('kernel')) return void (seen.refusals += Number(booted === 'disk'));
    expect(box.asked, `box ${box.id} was wiped unasked`).toBe(true);
    Object.assign(box, { asked: false, installed: true, forgotten: false });
    seen.installs++;
    return done;
  }

  function replaceStore(withBackup: boolean) {
    for (const box of boxes) if (!entryOf(box)) box.forgotten = true;
    return site.restart(() => {
      for (const suffix of ['', '-wal']) rmSync(storePath(site.stateDir) + suffix, { force: true });
      if (!withBackup) return;
      copyFileSync(backup, storePath(site.stateDir));
      const db = openDatabase(site.stateDir);
      createFences(createStore(db, systemClock), ['cluster']).raise('restored');
      db.close();
      online = false;
    });
  }

  const withEntry = (change: (box: Box, name: string) => unknown) => (box: Box) =>
    entryOf(box) && change(box, entryOf(box)!.name);
  const actions: Record<string, [weight: number, act: (box: Box) => unknown]> = {
    boot: [
      8,
      async (box) => {
        const done = await boot(box);
        if (done && below(4)) await post(below(4) ? done : done.replace(/done$/, 'failed'));
      },
    ],
    'boot half-way': [
      1,
      async (box) => {
        const [kernel] = (
          await loadScript(site, pick(entryOf(box)?.macs ?? box.nics), pick(Object.values(FIRMWARE)))
        ).files;
        if (kernel) await download(site, kernel);
      },
    ],
    add: [
      4,
      (box) => {
        const name = `box-${box.id}-${serial++}`;
        return entryOf(box) ?? edit(['machines', name], { name, macs: [box.nics[0]] });
      },
    ],
    remove: [1, withEntry((_, name) => edit(['machines', name], undefined))],
    rename: [
      2,
      withEntry((box, name) => {
        const machines = (spec().machines as { name: string }[]).map((entry) =>
          entry.name === name ? { ...entry, name: `box-${box.id}-${serial++}` } : entry,
        );
        return edit(['machines'], machines);
      }),
    ],
    'change MACs': [
      2,
      withEntry((box, name) =>
        edit(['machines', name, 'macs'], [...new Set([pick(box.nics), pick(box.nics)])]),
      ),
    ],
    reinstall: [
      4,
      withEntry(async (box, name) => {
        if (spec().policy === 'Always') return;
        await site.ask().reinstall(name);
        box.asked = true;
      }),
    ],
    cancel: [
      1,
      withEntry(async (box, name) => {
        if (!box.asked || !box.installed || box.forgotten) return;
        await site.ask().cancelReinstall(name);
        box.asked = false;
      }),
    ],
    'new image': [
      2,
      () =>
        spec().policy === 'Always' ||
        edit(['boot'], {
          ...BOOT,
          kernel: { path: pick(['kernel', 'kernel-2']) },
          grub: pick([GRUB, undefined]),
        }),
    ],
    policy: [
      1,
      () => {
        const live = spec().policy !== 'Always' && below(2);
        return site.apply({
          ...pxe(),
          spec: {
            ...spec(),
            policy: live ? 'Always' : undefined,
            boot: { ...BOOT, kernel: { path: live ? 'live' : 'kernel' } },
          },
        });
      },
    ],
    suspend: [1, () => edit(['suspend'], !spec().suspend)],
    rollback: [
      2,
      () =>
        site.ask().rollback(
          'workers',
          pick(
            site
              .ask()
              .history('workers')
              .filter((old) => isSound(old.spec)),
          ).revision,
        ),
    ],
    conflict: [
      1,
      async () => {
        await site.restart(() => (online = false));
        await admin.mergePatch(ref, { spec: { vars: { a: serial++ } } });
        await edit(['vars', 'a'], serial++);
        await settle();
        seen.conflicts += site.ask().conflicts().length;
      },
    ],
    resolve: [
      2,
      () =>
        site.ask().conflicts().length && site.ask().resolve('workers', pick(['site', 'cluster'] as const)),
    ],
    restart: [2, () => site.restart(() => (online = below(2) === 0))],
    'time passes': [1, () => site.pass(2 * 3_600_000)],
    backup: [
      2,
      () =>
        site.restart(() => {
          copyFileSync(storePath(site.stateDir), backup);
          hasBackup = true;
        }),
    ],
    'lose the store': [
      1,
      async () => {
        await shareAll();
        await replaceStore(false);
        await settle();
        [hasBackup, seen.losses] = [false, seen.losses + 1];
      },
    ],
    restore: [
      1,
      async () => {
        if (!hasBackup) return;
        await shareAll();
        const truth = spec();
        await replaceStore(true);
        for (const box of boxes) await boot(box);
        await settle();
        for (const box of boxes) await boot(box);
        // The operator looks at the conflicts, and puts the PXE back as it was.
        await site.apply({ ...pxe(), spec: truth });
        await shareAll();
        seen.restores++;
      },
    ],
  };

  /** Too rare to come by chance: a box is installed and removed after the backup that is then restored. */
  const OPENING = ['add', 'backup', 'boot', 'remove', 'restore'];

  await site.apply(pxe({ machines: [], install: { maxUnavailable: 4 } }));
  await settle();
  const deck = Object.entries(actions).flatMap(([name, [weight]]) => Array<string>(weight).fill(name));
  try {
    for (let step = 0; step < STEPS; step++) {
      const scripted = seed === 1 && step < OPENING.length;
      const [name, box, before] = scripted
        ? [OPENING[step], boxes[0], listed()]
        : [pick(deck), pick(boxes), listed()];
      trail.push(`${name} (box ${box.id})`);
      await actions[name][1](box);
      noteListing(before);
    }

    await shareAll();
    await site.apply({ ...pxe(), spec: { ...spec(), policy: undefined, boot: BOOT } });
    // A failure halts the other reinstalls, until the operator has it installed again.
    for (const box of listed().filter((box) => site.status(entryOf(box)!.name).install?.phase === 'Failed'))
      await actions.reinstall[1](box);
    for (const box of [...listed(), ...listed()]) {
      const done = await boot(box);
      if (done) await post(done);
    }
    expect(boxes.filter(({ asked, forgotten }) => asked && !forgotten)).toEqual([]);
  } catch (error) {
    throw new Error(`${messageOf(error)}, after:\n${trail.join('\n')}`, { cause: error });
  }
});

/** The union after a restore may list a renamed box twice, and nobody would go back to that. */
function isSound(spec: Record<string, unknown>) {
  const boxes = machineEntries(spec).map(({ name }) => name.split('-')[1]);
  return new Set(boxes).size === boxes.length;
}

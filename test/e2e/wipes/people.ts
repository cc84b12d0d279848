/** The ways in which people edit and command. Each author sees one version of the PXEs, which may be out of date. */
import { isDeepStrictEqual as same } from 'node:util';
import { expect } from 'vitest';
import { API_VERSION, RESOLVE_ANNOTATION } from '../../../agent/api/names.ts';
import type { KubeObject } from '../../../agent/api/object.ts';
import type { Operations } from '../../../agent/daemon/admin/operations.ts';
import { callAtHub } from '../../../agent/hub/remote/operations.ts';
import { isStatus } from '../../../agent/kube/errors.ts';
import { isRecord } from '../../../agent/lib/json.ts';
import type { EditResult } from '../../../agent/site/edits/proposal.ts';
import { pxe } from '../../site/lone-agent.ts';
import { lists } from './boxes.ts';
import { listingsOf, type PeerName, type Place, show, type Spec, type Specs, specsOf } from './specs.ts';
import type { World } from './world.ts';

export interface Author {
  label: string;
  place: Place;
  sees(): Specs;
  write(changed: Specs): Promise<unknown>;
}

/** `changed` has the PXEs to write, in order. `meant` is the machine that its author wants something of. */
export interface Change {
  changed: Specs;
  meant?: string;
}

function patchOf(old: unknown, wanted: unknown): unknown {
  if (!isRecord(old) || !isRecord(wanted)) return wanted ?? null;
  const keys = Object.keys({ ...old, ...wanted }).filter((key) => !same(old[key], wanted[key]));
  return Object.fromEntries(keys.map((key) => [key, patchOf(old[key], wanted[key])]));
}

const REQUESTS = {
  patch: ['PATCH', 'application/merge-patch+json', 'fieldManager=kubectl-patch'],
  apply: ['PATCH', 'application/apply-patch+yaml', 'fieldManager=gitops&force=true'],
  replace: ['PUT', 'application/json', 'fieldManager=kubectl-replace'],
} as const;

const document = (name: string, spec: Spec) => ({ ...pxe({}, name), spec: { machines: [], ...spec } });

export function createPeople(world: World) {
  const { site, peers, copies, oracle, boxes, note } = world;
  const boxOf = (listing: { macs: string[] }) => boxes.find((box) => lists(listing, box))!;
  const armed = () =>
    site
      .ask()
      .machines()
      .flatMap(({ metadata: { name }, spec, status }) => (status.armed ? { name, box: boxOf(spec) } : []));

  /** Gives undefined if the command was refused. */
  async function call(place: 'site' | 'hub', name: keyof Operations, args: unknown[]) {
    const before = armed().map(({ box }) => box);
    let reply;
    try {
      reply = await (place === 'hub'
        ? callAtHub(world.admin, peers.hub.namespace, name, args, () => {})
        : Reflect.apply(site.ask()[name], undefined, JSON.parse(JSON.stringify(args))));
    } catch (error) {
      if (error instanceof TypeError) throw error;
      return void note(`refused: ${name} at the ${place}: ${(error as Error).message}`);
    }
    if (reply.findings?.length) return void note(`refused: ${reply.findings[0].message}`);
    const results: EditResult[] = reply.pxes ?? [reply].flat();
    const wiped = results.flatMap(({ wipes }) => wipes.map(({ machine }) => machine));
    const unnamed = armed().filter(({ name, box }) => !before.includes(box) && !wiped.includes(name));
    // An edit may also end another machine's wait for its turn, which the machine's own request has announced.
    const isQueued = ({ box }) => box.disk?.isWhole && oracle.isAsked(box);
    if (place === 'site')
      expect(
        unnamed.filter((one) => !isQueued(one)),
        `${name} names each machine that it arms`,
      ).toEqual([]);
    return { results, wiped };
  }

  /** Sends one request for each PXE, as a manager other than the agent. */
  async function send(peer: PeerName, how: keyof typeof REQUESTS, objects: [string, object][]) {
    const [method, type, query] = REQUESTS[how];
    for (const [name, object] of objects) {
      const path = `/apis/${API_VERSION}/namespaces/${peers[peer].namespace}/pxes/${name}?${query}`;
      const body = Buffer.from(JSON.stringify(object));
      await world.send(peer, { method, path, headers: { 'content-type': type }, body }).catch((error) => {
        // The PXE is gone, the agent has written it first, or what a stale file would leave of it is invalid.
        if (!isStatus(error, 404, 409, 422)) throw error;
        note(`refused: ${error.message}`);
      });
    }
  }
  const each = (changed: Specs, object: (name: string, spec: Spec) => object) =>
    Object.entries(changed).map(([name, spec]): [string, object] => [name, object(name, spec)]);
  const applyOnSite = (objects: [string, object][]) =>
    call('site', 'apply', [{ documents: objects.map(([, object]) => object) }]);

  /** Tells the oracle what an act has done to the copy at its place. */
  async function acting<T>(
    place: Place,
    what: string,
    act: () => Promise<T>,
    meant: (result: T) => string[],
  ) {
    const before = copies[place];
    const result = await act();
    oracle.edited(before, await world.read(place), meant(result));
    note(`${what}, which makes ${show(copies[place])}`);
    return result;
  }

  /** A `pxelet` command, on site or with `--site`. */
  async function command(place: 'site' | 'hub', name: keyof Operations, ...args: unknown[]) {
    const isWish = /^(reinstall|replace|upgrade|confirm)$/.test(name);
    const reply = await acting(
      place,
      `${name}${place === 'hub' ? ' --site' : ''}: ${args.join(' ')}`,
      () => call(place, name, args),
      (reply) => (name === 'restart' ? (args[0] as string[]) : isWish ? (reply?.wiped ?? []) : []),
    );
    const [machine] = [args[0]].flat();
    const named = [...listingsOf(copies[place]), ...world.listed()].filter((one) => one.name === machine);
    const lifted = reply?.results.flatMap(({ notes = [] }) => notes).join('\n');
    if (lifted && name === 'confirm') note(`lifted: ${lifted}`);
    for (const listing of reply ? named : []) {
      if (name === 'cancelReinstall') oracle.cancelledUpgrade(boxOf(listing));
      if (name === 'confirm') oracle.confirmed(boxOf(listing), lifted!);
    }
    if (/^(reinstall|confirm)$/.test(name) && reply?.wiped.includes(machine as string))
      oracle.commanded(named[0], place === 'site');
    return reply;
  }

  /** `pxelet apply` of a fresh copy, or `kubectl patch`. */
  const at = (place: Place): Author => ({
    label: `the ${place}`,
    place,
    sees: () => copies[place],
    write(changed) {
      if (place === 'site') return applyOnSite(each(changed, document));
      if (Object.keys(changed).some((name) => !copies[place][name]))
        return send(place, 'apply', each(changed, document));
      return send(
        place,
        'patch',
        each(changed, (name, spec) => ({ spec: patchOf(copies[place][name], spec) })),
      );
    },
  });

  return {
    at,
    command,
    write: ({ place, label, write }: Author, what: string, { changed, meant }: Change) =>
      acting(
        place,
        `${what}: by ${label}`,
        () => write(changed),
        () => (meant ? [meant] : []),
      ),

    async delete(place: Place, name: string) {
      if (place === 'site') return void (await command(place, 'deletePxe', name));
      const ref = { apiVersion: API_VERSION, kind: 'PXE', namespace: peers[place].namespace, name };
      const remove = async () =>
        world.admin.delete(ref, { uid: (await peers[place].get(name))!.metadata.uid! });
      await acting(place, `deletePxe: ${name} at the ${place}`, remove, () => []);
    },

    /** To take a peer's side there, or the site's at the hub, changes the site's copy only once the site has heard. */
    async resolveAt(peer: PeerName, pxe: string, take: Place) {
      const before = copies.site;
      const ref = { apiVersion: API_VERSION, kind: 'PXE', namespace: peers[peer].namespace, name: pxe };
      note(`resolve at the ${peer}: ${pxe}, taking the ${take}`);
      if (take !== peer) await call('hub', 'resolve', [pxe, take]);
      else await world.admin.mergePatch(ref, { metadata: { annotations: { [RESOLVE_ANNOTATION]: '*' } } });
      await world.sync();
      oracle.edited(before, copies.site);
    },

    /** A file that only its own author changes. It states the policy, as the page on wipes says that it must. */
    gitOps(peer: PeerName): Author {
      const file = { ...copies[peer] };
      return {
        label: `GitOps at the ${peer}`,
        place: peer,
        sees: () => file,
        write: (changed) => (Object.assign(file, changed), send(peer, 'apply', each(changed, document))),
      };
    },

    /** Exports the PXEs now, to be edited and put back later: by `pxelet apply`, or by `kubectl replace`. */
    async exported(place: Place): Promise<Author> {
      const objects: KubeObject[] = place === 'site' ? site.ask().pxes() : await peers[place].list('PXE');
      const file = specsOf(objects);
      return {
        label: `an old export of the ${place}`,
        place,
        sees: () => file,
        async write(changed) {
          const live = place === 'site' ? objects : await peers[place].list('PXE');
          const edited = each(changed, (name, spec) => {
            const { metadata, ...object } = objects.find(({ metadata }) => metadata.name === name)!;
            const { resourceVersion } = live.find(({ metadata }) => metadata.name === name)?.metadata ?? {};
            return {
              ...object,
              metadata: { ...metadata, managedFields: undefined, resourceVersion },
              spec: { machines: [], ...spec },
            };
          });
          return place === 'site' ? applyOnSite(edited) : send(place, 'replace', edited);
        },
      };
    },
  };
}

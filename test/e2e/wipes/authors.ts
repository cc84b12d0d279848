/** The ways in which a person edits. Each sees one version of the PXEs, which may be out of date. */
import { isDeepStrictEqual as same } from 'node:util';
import { API_VERSION } from '../../../agent/api/names.ts';
import type { KubeObject } from '../../../agent/api/object.ts';
import { isStatus } from '../../../agent/kube/errors.ts';
import type { Transport } from '../../../agent/kube/transport.ts';
import { isRecord } from '../../../agent/lib/json.ts';
import { pxe } from '../../site/lone-agent.ts';
import type { PeerName, Place } from './oracle.ts';
import type { Spec, Specs, World } from './world.ts';

export interface Author {
  label: string;
  place: Place;
  sees(): Specs;
  /** Writes these PXEs, and gives all that the place then has. Nothing, if the edit was refused. */
  write(changed: Specs): Promise<Specs | undefined>;
}

function patchOf(old: unknown, wanted: unknown): unknown {
  if (!isRecord(old) || !isRecord(wanted)) return wanted ?? null;
  const keys = Object.keys({ ...old, ...wanted }).filter((key) => !same(old[key], wanted[key]));
  return Object.fromEntries(keys.map((key) => [key, patchOf(old[key], wanted[key])]));
}

export function createAuthors(world: World, transport: Transport) {
  const { site, peers, copies } = world;

  async function applyOnSite(documents: object[]): Promise<Specs | undefined> {
    const announced = await world.command(async () => {
      const { findings, pxes } = await site.ask().apply({ documents });
      if (findings.length) throw new Error('refused');
      return pxes;
    });
    return announced && world.read('site');
  }

  /** Sends one request for each PXE, as a manager other than the agent. */
  async function send(
    peer: PeerName,
    changed: Specs,
    how: keyof typeof REQUESTS,
    body: (name: string, spec: Spec) => object,
  ) {
    const [method, type, query] = REQUESTS[how];
    const after = { ...copies[peer] };
    for (const [name, spec] of Object.entries(changed)) {
      const path = `/apis/${API_VERSION}/namespaces/${peers[peer].namespace}/pxes/${name}?${query}`;
      const request = {
        method,
        path,
        headers: { 'content-type': type },
        body: Buffer.from(JSON.stringify(body(name, spec))),
      };
      Object.assign(after, world.specsOf([(await transport.send(request)) as KubeObject]));
    }
    return after;
  }

  const document = (name: string, spec: Spec) => ({ ...pxe({}, name), spec: { machines: [], ...spec } });

  return {
    /** `pxelet apply` of a fresh copy, or `kubectl patch`. */
    at: (place: Place): Author => ({
      label: place,
      place,
      sees: () => copies[place],
      write: (changed) =>
        place === 'site'
          ? applyOnSite(Object.entries(changed).map(([name, spec]) => document(name, spec)))
          : send(place, changed, 'patch', (name, spec) => ({ spec: patchOf(copies[place][name], spec) })),
    }),

    /** A file that only its own author changes. It states the policy, as the page on wipes says that it must. */
    gitOps(peer: PeerName): Author {
      const file = { ...copies[peer] };
      return {
        label: `GitOps at the ${peer}`,
        place: peer,
        sees: () => file,
        write(changed) {
          Object.assign(file, changed);
          return send(peer, changed, 'apply', document).catch((error) => {
            // It drops an entry in which another person has set a field, and what would remain is invalid.
            if (isStatus(error, 422)) return world.read(peer);
            throw error;
          });
        },
      };
    },

    /** Exports the PXEs now, to be edited and put back later: by `pxelet apply`, or by `kubectl replace`. */
    async exported(place: Place): Promise<Author> {
      const objects: KubeObject[] = place === 'site' ? site.ask().pxes() : await peers[place].list('PXE');
      const file = world.specsOf(objects);
      const edited = (name: string, spec: Spec) => {
        const { metadata, ...object } = objects.find(({ metadata }) => metadata.name === name)!;
        return {
          ...object,
          metadata: { ...metadata, managedFields: undefined },
          spec: { machines: [], ...spec },
        };
      };
      return {
        label: `an old export of the ${place}`,
        place,
        sees: () => file,
        async write(changed) {
          if (place === 'site') return applyOnSite(Object.entries(changed).map((each) => edited(...each)));
          const live = await peers[place].list('PXE');
          return send(place, changed, 'replace', (name, spec) => {
            const { resourceVersion } = live.find(({ metadata }) => metadata.name === name)!.metadata;
            const object = edited(name, spec);
            return { ...object, metadata: { ...object.metadata, resourceVersion } };
          }).catch((error) => {
            // The agent wrote the second PXE's status first.
            if (isStatus(error, 409)) return world.read(place);
            throw error;
          });
        },
      };
    },
  };
}

const REQUESTS = {
  patch: ['PATCH', 'application/merge-patch+json', 'fieldManager=kubectl-patch'],
  apply: ['PATCH', 'application/apply-patch+yaml', 'fieldManager=gitops&force=true'],
  replace: ['PUT', 'application/json', 'fieldManager=kubectl-replace'],
} as const;

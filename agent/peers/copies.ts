import type { KubeObject } from '../api/object.ts';
import { PXES } from '../kube/kinds.ts';
import type { Session } from '../kube/session.ts';

/** A cache of the peer's PXEs. A watch event is only a hint to read a PXE again, so it carries only the version. */
export interface Copies {
  /** Resolves with the names that exist. */
  watch(hint: (name: string) => void): Promise<string[]>;
  read(name: string): Promise<KubeObject | undefined>;
  /** Caches the result of one of our own writes. */
  wrote(name: string, object: KubeObject | undefined): void;
  /** Drops the cached copy: a write that failed may still have taken effect. */
  forget(name: string): void;
}

/** TCP probes after this much quiet, so that a link which died silently is noticed in about 20 s. */
const KEEP_ALIVE_MS = 10_000;
const GONE = 'gone';

export function createCopies(session: Session, namespace: string): Copies {
  const kind = { ...PXES, namespace };
  /** With the last few versions that we have had, because the watch event for our own write may come late. */
  const known = new Map<string, { object: KubeObject | undefined; versions: string[] }>();
  const heard = new Map<string, string>();

  function wrote(name: string, object: KubeObject | undefined): void {
    const earlier = known.get(name)?.versions.filter((version) => version !== GONE) ?? [];
    known.set(name, {
      object,
      versions: [...new Set([...earlier, object?.metadata.resourceVersion ?? GONE])].slice(-8),
    });
  }

  return {
    wrote,
    forget: (name) => void known.delete(name),
    async read(name) {
      const [entry, version] = [known.get(name), heard.get(name)];
      heard.delete(name);
      if (entry && (version === undefined || entry.versions.includes(version))) return entry.object;
      const object = await session.client.get({ ...kind, name });
      wrote(name, object);
      return object;
    },
    async watch(hint) {
      const hear = (name: string, version = ''): void => {
        heard.set(name, version);
        hint(name);
      };
      await session.watch(
        { ...kind, metadataOnly: true, versionsOnly: true },
        {
          listed(items) {
            for (const name of known.keys()) hear(name, GONE);
            for (const { metadata } of items) hear(metadata.name, metadata.resourceVersion);
          },
          changed: ({ metadata }) => hear(metadata.name, metadata.resourceVersion),
          deleted: ({ metadata }) => hear(metadata.name, GONE),
        },
        { keepAliveMs: KEEP_ALIVE_MS },
      );
      return [...heard.keys()];
    },
  };
}

import { inSubnet, type Ipv4 } from '../lib/ipv4.ts';
import { codeOf } from '../lib/errors.ts';
import type { Service } from '../lib/service.ts';
import type { Link, Links } from '../api/link.ts';

/** An interface that is present. Several links can share it: its own subnet, and relayed ones. */
export interface Attachment {
  interface: string;
  /** As they are now, so ask for each request. Empty once the interface has gone. */
  links(): readonly Link[];
  /** Reports that the listener is broken. The service then fails, to be started again. */
  fail(error: unknown): void;
}

/** Opens a protocol's sockets on one interface, and returns what closes them. */
export type Listen = (attachment: Attachment) => Promise<() => void | Promise<void>>;

/**
 * Keeps one listener open for each interface that has a link. A socket that is bound to an interface
 * goes deaf when that is made anew, so a listener lasts as long as the interface's name and index do.
 */
export function perInterface(links: Links, listen: Listen): Service {
  return async (signal, ready) => {
    const open = new Map<string, Awaited<ReturnType<Listen>>>();
    const failed = new AbortController();
    let stale = true;
    let wake = (): void => {};
    const lookAgain = (): void => {
      stale = true;
      wake();
    };

    const attach = (key: string, name: string): Attachment => ({
      interface: name,
      links: () => links.current().filter((link) => keyOf(link) === key),
      fail: (error) => {
        failed.abort(error);
        lookAgain();
      },
    });

    const reconcile = async (): Promise<void> => {
      stale = false;
      const wanted = new Map(links.current().map((link) => [keyOf(link), link.network.interface]));
      for (const [key, close] of open) {
        if (!wanted.has(key) && open.delete(key)) await close();
      }
      for (const [key, name] of wanted) {
        try {
          if (!open.has(key)) open.set(key, await listen(attach(key, name)));
        } catch (error) {
          // It went away just now, and `links` is about to say so.
          if (codeOf(error) !== 'ENODEV') throw error;
        }
      }
    };

    const finished = new AbortController();
    links.onChange(lookAgain, finished.signal);
    signal.addEventListener('abort', lookAgain, { signal: finished.signal });
    try {
      await reconcile();
      ready();
      while (!signal.aborted) {
        failed.signal.throwIfAborted();
        await (stale ? reconcile() : new Promise<void>((resolve) => (wake = resolve)));
      }
    } finally {
      finished.abort();
      await Promise.all([...open.values()].map(async (close) => close()));
    }
  };
}

/** Of one interface's links, the one whose subnet holds the client, else the interface's own. */
export function linkOf(client: Ipv4, links: readonly Link[]): Link | undefined {
  return (
    links.find((link) => inSubnet(client, link.subnet)) ?? links.find((link) => !link.relayed) ?? links[0]
  );
}

function keyOf(link: Link): string {
  return `${link.network.interface}/${link.index}`;
}

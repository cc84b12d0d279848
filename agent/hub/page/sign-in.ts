/** Who is asking for the fleet page, and what they may do. Kubernetes decides both: pxelet keeps no accounts. */
import { createHash, randomBytes, timingSafeEqual } from 'node:crypto';
import type { IncomingMessage } from 'node:http';
import { GROUP } from '../../api/names.ts';
import type { KubeClient } from '../../kube/client.ts';
import { isAllowed, type User, userOfToken } from '../../kube/rights.ts';
import { groupBy } from '../../lib/collections.ts';
import { hostOf, isLoopback, isRebound } from '../../web/http.ts';

const COOKIE = 'pxelet-session';
const SESSION_MS = 12 * 3_600_000;
const MAX_SESSIONS = 2000;
/** How long token and access reviews are cached for views. An action never uses the cache. */
const REVIEW_MS = 10_000;
const MAX_REVIEWS = 2000;

export interface DoorOptions {
  listen: { host: string; port: number };
  proxySecret?: string;
}

export interface Visitor {
  /** Absent for someone on this host who has not signed in. They may view, but not act. */
  user?: string;
  hasSession: boolean;
  may(verb: 'list' | 'create', resource: string, namespace?: string): Promise<boolean>;
}

export interface Door {
  /** Undefined if they must sign in first. */
  visitorOf(request: IncomingMessage): Promise<Visitor | undefined>;
  /** These two return a Set-Cookie header. `signIn` returns undefined if the API server rejects the token. */
  signIn(request: IncomingMessage, token: string): Promise<string | undefined>;
  signOut(request: IncomingMessage): string;
}

const isHttps = ({ socket, headers }: IncomingMessage): boolean =>
  'encrypted' in socket || headers['x-forwarded-proto'] === 'https';

/** Whether a token that is typed in would cross a network unencrypted. */
export const isExposed = (request: IncomingMessage): boolean =>
  !isHttps(request) && !isLoopback(hostOf(request));

/** The CSRF check. No page can forge these headers. Over plain HTTP, browsers send Origin but not Sec-Fetch-Site. */
export function isFromOwnPage({
  headers: { 'sec-fetch-site': site, origin = '', host },
}: IncomingMessage): boolean {
  return site ? site === 'same-origin' : URL.canParse(origin) && new URL(origin).host === host;
}

const sha256 = (text: string): Buffer => createHash('sha256').update(text).digest();

/** Node reads headers as Latin-1, and proxies send UTF-8. */
const utf8 = (header: string): string => Buffer.from(header, 'latin1').toString();

function userOfProxy(
  { headersDistinct: headers }: IncomingMessage,
  secret: string | undefined,
): User | undefined {
  const [[given] = [], [name, second] = []] = [headers['x-proxy-secret'], headers['x-remote-user']];
  if (!secret || !given || !timingSafeEqual(sha256(given), sha256(secret))) return undefined;
  // A second name is one that the proxy has passed on from the browser.
  if (!name || second !== undefined) return undefined;
  const groups = (headers['x-remote-group'] ?? []).flatMap((line) =>
    utf8(line)
      .split(',')
      .map((group) => group.trim()),
  );
  return { username: utf8(name), groups: [...groups.filter(Boolean), 'system:authenticated'] };
}

const sessionOf = ({ headers: { cookie = '' } }: IncomingMessage): string =>
  new RegExp(`(?:^|; *)${COOKIE}=(\\w+)`).exec(cookie)?.[1] ?? '';

// Without a Path, the cookie applies to the folder under which a proxy serves the page.
const cookie = (request: IncomingMessage, id: string, lifeMs: number): string =>
  `${COOKIE}=${id}; Max-Age=${lifeMs / 1000}; HttpOnly; SameSite=Lax${isHttps(request) ? '; Secure' : ''}`;

export function createDoor(client: KubeClient, { listen, proxySecret }: DoorOptions): Door {
  // The cookie holds only a session id, because browsers send a cookie to every other port of this host too.
  const sessions = new Map<string, { user: string; token: string; endsAtMs: number }>();
  const reviews = new Map<string, unknown>();
  let reviewsEndAtMs = 0;

  async function reviewed<T>(request: IncomingMessage, key: unknown, ask: () => Promise<T>): Promise<T> {
    if (performance.now() > reviewsEndAtMs || reviews.size > MAX_REVIEWS) {
      reviews.clear();
      reviewsEndAtMs = performance.now() + REVIEW_MS;
    }
    const id = JSON.stringify(key);
    if (request.method !== 'POST' && reviews.has(id)) return reviews.get(id) as T;
    const answer = await ask();
    reviews.set(id, answer);
    return answer;
  }

  /** Evicts from the user with the most sessions. Any pod's token can sign in, and must not push other users out. */
  function makeRoom(): void {
    for (const [id, { endsAtMs }] of sessions) if (endsAtMs < Date.now()) sessions.delete(id);
    if (sessions.size < MAX_SESSIONS) return;
    const byUser = [...groupBy([...sessions], ([, { user }]) => user).values()];
    const [oldest] = byUser.reduce((most, own) => (own.length > most.length ? own : most));
    sessions.delete(oldest?.[0] ?? '');
  }

  /** A request with proxy headers is not local: a proxy on this host would otherwise open the page to everyone. */
  const isLocal = (request: IncomingMessage): boolean =>
    isLoopback(listen.host) &&
    proxySecret === undefined &&
    !isRebound(request, listen.host) &&
    !Object.keys(request.headers).some((name) => /^(forwarded|via|x-forwarded-.*|x-real-ip)$/.test(name));

  return {
    async visitorOf(request) {
      const session = sessions.get(sessionOf(request));
      const bearer = /^Bearer +(\S+)$/i.exec(request.headers.authorization ?? '')?.[1];
      const proxied = userOfProxy(request, proxySecret);
      const kept = !proxied && session && session.endsAtMs > Date.now() ? session.token : undefined;
      const token = kept ?? bearer;
      const user =
        proxied ?? (token ? await reviewed(request, token, () => userOfToken(client, token)) : undefined);
      if (!user)
        return !bearer && isLocal(request)
          ? { hasSession: false, may: (verb) => Promise.resolve(verb === 'list') }
          : undefined;
      return {
        user: user.username,
        hasSession: kept !== undefined,
        may(verb, resource, namespace) {
          const right = { verb, group: GROUP, resource, namespace };
          return reviewed(request, [user, right], () => isAllowed(client, user, right));
        },
      };
    },
    async signIn(request, token) {
      const user = token ? await userOfToken(client, token) : undefined;
      if (!user) return undefined;
      sessions.delete(sessionOf(request));
      makeRoom();
      const id = randomBytes(32).toString('hex');
      sessions.set(id, { user: user.username, token, endsAtMs: Date.now() + SESSION_MS });
      return cookie(request, id, SESSION_MS);
    },
    signOut(request) {
      sessions.delete(sessionOf(request));
      return cookie(request, '', 0);
    },
  };
}

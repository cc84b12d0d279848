/** The fleet page. It has one path, and the query says which view or action is meant. */
import type { IncomingMessage } from 'node:http';
import { namespaceOf } from '../../api/action.ts';
import { dnsLabel } from '../../api/values.ts';
import type { KubeClient } from '../../kube/client.ts';
import { isUnreachable } from '../../kube/errors.ts';
import { messageOf } from '../../lib/errors.ts';
import type { Log } from '../../lib/log.ts';
import { noticePage, signInPage } from '../../web/fleet/dialogs.ts';
import { fleetFrame } from '../../web/fleet/frame.ts';
import { rolloutPage } from '../../web/fleet/rollouts.ts';
import { reportedSitePage } from '../../web/fleet/site.ts';
import { sitesPage } from '../../web/fleet/sites.ts';
import { FILES, type Page } from '../../web/frame.ts';
import { type Reply, targetOf, text } from '../../web/http.ts';
import { previewOf, submit } from './actions.ts';
import type { LiveFleet } from './fleet.ts';
import { readForm, redirect, Refusal } from './exchange.ts';
import { type Door, isExposed, isFromOwnPage, type Visitor } from './sign-in.ts';
import { readSiteModel } from './site.ts';

/** The preview of a rollout reads every site. */
const ACTION_TIMEOUT_MS = 15 * 60_000;

interface Parts {
  client: KubeClient;
  door: Door;
  fleet(): LiveFleet | undefined;
  whyNotReady(): string;
  log: Log;
}

export function fleetPage(parts: Parts): (request: IncomingMessage) => Promise<Reply> {
  const { client, door, log } = parts;

  async function view(visitor: Visitor, query: URLSearchParams): Promise<Page> {
    const [site, rollout] = [query.get('site'), query.get('rollout')];
    const fleet = parts.fleet();
    if (!fleet) throw new Refusal(503, `The fleet has not been read yet: ${parts.whyNotReady()}`);
    if (site) {
      const row = (await fleet.sites()).find(({ name }) => name === site);
      if (!row) throw new Refusal(404, `The hub has no site ${site}`);
      const [model, mayAct] = await Promise.all([
        readSiteModel(client, row, fleet.now()),
        visitor.may('create', 'pxeactions', site),
      ]);
      return reportedSitePage(row, model, query, mayAct);
    }
    if (rollout) {
      const row = fleet.rollouts.get(rollout);
      if (!row) throw new Refusal(404, `There is no PXERollout ${rollout}`);
      return rolloutPage(row, await visitor.may('create', 'pxeactions', namespaceOf({ rollout })));
    }
    const rollouts = (await visitor.may('list', 'pxerollouts')) ? [...fleet.rollouts.values()] : [];
    return sitesPage(await fleet.sites(), rollouts, query, fleet.now());
  }

  /** A preview shows what a view does, so it needs the same rights. */
  async function refuseUnlessViewer(visitor: Visitor, query: URLSearchParams): Promise<void> {
    const [site, rollout] = [query.get('site') || undefined, query.get('rollout')];
    if (site && rollout) throw new Refusal(400, 'Name either a site or a rollout');
    if (site && !dnsLabel.safeParse(site).success)
      throw new Refusal(404, 'The site name in the address is not valid');
    for (const resource of ['pxes', 'pxemachines', ...(rollout ? ['pxerollouts'] : [])])
      if (!(await visitor.may('list', resource, site)))
        throw new Refusal(
          403,
          `${visitor.user} may not list ${resource} ${site ? `in ${site}` : 'in all namespaces'}: that needs the role pxelet-viewer`,
        );
  }

  async function answer(
    request: IncomingMessage,
    query: URLSearchParams,
    visitor: Visitor | undefined,
  ): Promise<Reply> {
    const form = request.method === 'POST' ? await readForm(request) : undefined;
    const signIn = (status: number, isRefused: boolean): Reply => ({
      ...fleetFrame(signInPage({ isRefused, isExposed: isExposed(request) }), query),
      status,
    });
    if (form?.has('sign-out')) return redirect(new URLSearchParams(), door.signOut(request));
    if (form?.has('token')) {
      const cookie = await door.signIn(request, form.get('token')?.trim() ?? '');
      query.delete('sign-in');
      return cookie ? redirect(query, cookie) : signIn(401, true);
    }
    if (!visitor) return signIn(401, false);
    if (query.has('sign-in')) return signIn(200, false);
    if (!form && !query.has('do')) {
      await refuseUnlessViewer(visitor, query);
      return fleetFrame(await view(visitor, query), query, visitor, true);
    }

    if (!visitor.user) return signIn(401, false);
    await refuseUnlessViewer(visitor, query);
    request.socket.setTimeout(ACTION_TIMEOUT_MS);
    const asking = { client, visitor, user: visitor.user, query, log };
    const done = form && (await submit(asking, form.get('preview') ?? ''));
    if (done) return redirect(done);
    return {
      ...fleetFrame(await previewOf(asking, Boolean(form)), query, visitor),
      status: form ? 409 : 200,
    };
  }

  return async (request) => {
    const { path, query } = targetOf(request);
    if (!['GET', 'HEAD', 'POST'].includes(request.method ?? ''))
      return text(405, 'only GET and POST are served');
    if (path !== '/') return FILES.get(path) ?? text(404, 'not found');
    if (request.method === 'POST' && !isFromOwnPage(request))
      return text(403, 'this form was not sent from the fleet page');
    let visitor: Visitor | undefined;
    try {
      visitor = await door.visitorOf(request);
      return await answer(request, query, visitor);
    } catch (error) {
      const status = error instanceof Refusal ? error.status : isUnreachable(error) || !visitor ? 503 : 422;
      if (!visitor && !(error instanceof Refusal))
        log.warn({ error: messageOf(error) }, 'cannot check a sign-in');
      // An error may name the hub's address or its account, so only a signed-in user sees it.
      const message =
        visitor || error instanceof Refusal
          ? messageOf(error)
          : 'Sign-ins cannot be checked now: see the log of "pxelet hub run"';
      const retries = status === 503 && request.method !== 'POST';
      return {
        ...fleetFrame(noticePage(status, message, query), query, visitor),
        status,
        headers: retries ? { refresh: '5' } : {},
      };
    }
  };
}

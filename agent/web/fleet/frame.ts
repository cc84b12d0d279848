/** What surrounds each view of the fleet page. */
import type { Action } from '../../api/action.ts';
import { framed, type Page } from '../frame.ts';
import { type Content, linkTo, markup } from '../html.ts';
import type { Reply } from '../http.ts';

export const FLEET = 'Fleet';

const ON_ITS_WAY = 'The site carries it out as soon as it is connected to the hub.';

const DONE: Record<Action['verb'], string> = {
  confirm: `The confirmation is stored. ${ON_ITS_WAY}`,
  restart: `The restart is requested. ${ON_ITS_WAY}`,
  replace: `The replacement is requested. ${ON_ITS_WAY}`,
  adopt: `The box is added, and its install is requested. ${ON_ITS_WAY}`,
  pause: 'The rollout is paused.',
  resume: 'The rollout is resumed.',
  undo: 'The undo has begun.',
};

interface Reader {
  user?: string;
  hasSession: boolean;
}

function account({ user, hasSession }: Reader, query: URLSearchParams): Content {
  const here = { site: query.get('site'), rollout: query.get('rollout') };
  if (!user) return markup`<a href="${linkTo({ ...here, 'sign-in': '1' })}">Sign in</a>`;
  return markup`<form method="post" action="./"><span id="user">${user}</span>${hasSession && markup`<button name="sign-out">Sign out</button>`}</form>`;
}

export function fleetFrame(page: Page, query: URLSearchParams, reader?: Reader, isLive = false): Reply {
  const done = isLive && Object.entries(DONE).find(([verb]) => verb === query.get('done'))?.[1];
  const main = [done && markup`<p id="done" class="callout good" role="status">${done}</p>`, page.main];
  return framed(
    { ...page, main },
    {
      trail:
        page.name !== FLEET &&
        markup`<a class="site" href="./">${FLEET}</a><span class="site" aria-hidden="true">/</span>`,
      aside: reader && account(reader, query),
      footer: isLive && 'This page shows what the sites have last reported. Times are in UTC.',
      silence: isLive
        ? {
            title: 'The hub does not answer',
            advice: markup`The sites keep working without the hub. Check <code>pxelet hub run</code> and its API server.`,
          }
        : undefined,
    },
  );
}

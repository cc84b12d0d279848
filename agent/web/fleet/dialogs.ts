/** The views of the fleet page that ask or say one thing: the sign-in, an action's preview, and a refusal. */
import type { Action } from '../../api/action.ts';
import { describeBox, describeDisk, type Hardware } from '../../api/hardware.ts';
import { counted, figure, listed } from '../../lib/words.ts';
import type { Page } from '../frame.ts';
import {
  callout,
  type Content,
  hiddenFields,
  linkTo,
  markup,
  type Markup,
  sentence,
  type Tone,
  withCommands,
} from '../html.ts';
import { FLEET } from './frame.ts';

const MAX_EFFECTS = 500;

const dialog = (name: string, title: string, ...content: Content[]): Page => ({
  name,
  title,
  main: markup`<section class="card dialog"><h1>${title}</h1>${content}</section>`,
});

export const signInPage = ({ isRefused, isExposed }: Record<'isRefused' | 'isExposed', boolean>): Page =>
  dialog(
    FLEET,
    'Sign in',
    isRefused && callout('bad', 'Kubernetes does not accept this token. It may have expired.'),
    isExposed &&
      callout('warn', 'This page is not served over HTTPS, so others on the network could read your token.'),
    markup`<form method="post">
      <label>Your token for the hub's Kubernetes cluster <input type="password" name="token" required autofocus autocomplete="off"></label>
      <div class="controls"><button class="primary">Sign in</button></div>
    </form>
    <p class="soft">An administrator makes one with <code>kubectl create token NAME</code>, for an account that has the role pxelet-viewer or pxelet-operator.</p>`,
  );

const NOTICES: Partial<Record<number, string>> = {
  403: 'Not permitted',
  404: 'Not found',
  503: 'The hub is not ready',
};

export function noticePage(status: number, message: string, query: URLSearchParams): Page {
  const back = query.has('do') ? linkTo({ site: query.get('site'), rollout: query.get('rollout') }) : './';
  return dialog(
    FLEET,
    NOTICES[status] ?? 'The request failed',
    callout('bad', withCommands(message)),
    markup`<p><a href="${back}">Go back</a></p>`,
  );
}

const EFFECT_TONES = { wipe: 'wipe', upgrade: 'busy', wait: 'warn', note: 'idle' } satisfies Record<
  string,
  Tone
>;

interface Effect {
  kind: keyof typeof EFFECT_TONES;
  text: string;
  loss?: string;
}

export interface ActionPreview {
  asked: Action;
  /** `lead` comes before the effects. */
  result: { id: string; lead?: string[]; effects: Effect[] } | { problem: string };
  /** The user has sent an earlier preview, which no longer holds. */
  hasChanged: boolean;
  /** The site's PXEs, and the waiting box that the action names. */
  pxes: string[];
  box?: Hardware;
}

function wordsOf(asked: Action): { question: string; answer: string; lead?: string } {
  switch (asked.verb) {
    case 'confirm':
      return { question: `Confirm ${listed(asked.names) || `PXE ${asked.pxe}`}`, answer: 'Confirm' };
    case 'restart':
      return {
        question: `Restart ${listed(asked.names)}`,
        answer: 'Restart',
        lead: 'Each machine waits for its turn and for the install window, and is drained before it restarts.',
      };
    case 'replace':
      return { question: `Replace the box of ${asked.name} with ${listed(asked.macs)}`, answer: 'Replace' };
    case 'adopt':
      return { question: `Add ${asked.mac} as a new machine`, answer: 'Add' };
    default:
      return {
        question: `${sentence(asked.verb)} the rollout ${asked.rollout}`,
        answer: sentence(asked.verb),
      };
  }
}

/** The options of "pxelet adopt". A change leads to a new preview. */
function adoptionFields(
  { site, mac, name, pxe, address, role = 'agent' }: Extract<Action, { verb: 'adopt' }>,
  pxes: string[],
): Markup {
  const options = (values: string[], chosen: string | undefined): Content =>
    values.map((value) => markup`<option ${value === chosen && 'selected'}>${value}</option>`);
  return markup`<form class="fields">${hiddenFields({ site, do: 'adopt', mac })}
    <label>Name <input name="name" value="${name}" placeholder="From its MAC"></label>
    <label>Address <input name="address" value="${address}" placeholder="Any"></label>
    <label>PXE <select name="pxe">${options(pxes, pxe)}</select></label>
    <label>Role <select name="role">${options(['agent', 'server'], role)}</select></label>
    <button>Preview again</button>
  </form>`;
}

export function previewPage({ asked, result, hasChanged, pxes, box }: ActionPreview): Page {
  const { question, answer, lead } = wordsOf(asked);
  const [name, back] =
    'site' in asked
      ? [asked.site, { site: asked.site }]
      : [`rollout ${asked.rollout}`, { rollout: asked.rollout }];
  const cancel = markup`<a class="button" href="${linkTo(back)}">Cancel</a>`;
  const before = [
    hasChanged &&
      callout(
        'warn',
        'Something has changed since the last preview, so nothing was done. This is what would happen now.',
      ),
    box &&
      markup`<dl class="facts"><dt>Box</dt><dd>${describeBox(box)}</dd><dt>Disks</dt>${box.disks.map((disk) => markup`<dd>${describeDisk(disk)}</dd>`)}</dl>`,
    asked.verb === 'adopt' && adoptionFields(asked, pxes),
  ];
  if ('problem' in result)
    return dialog(
      name,
      `${question}?`,
      before,
      callout('bad', withCommands(result.problem)),
      markup`<div class="controls">${cancel}</div>`,
    );

  const { id, effects } = result;
  const wipes = effects.filter(({ kind }) => kind === 'wipe').length;
  const more = effects.length - MAX_EFFECTS;
  const effect = ({ kind, text, loss }: Effect): Markup =>
    callout(EFFECT_TONES[kind], [withCommands(text), loss && markup`<b>${withCommands(sentence(loss))}</b>`]);
  return dialog(
    name,
    `${question}?`,
    before,
    [lead ?? [], result.lead ?? []].flat().map((line) => markup`<p>${sentence(line)}</p>`),
    markup`<div id="effects">${effects.slice(0, MAX_EFFECTS).map(effect)}${wipes === 0 && callout('good', 'No disk is wiped.')}</div>`,
    more > 0 && markup`<p>And ${figure(more)} more, which the command lists with <code>--dry-run</code>.</p>`,
    markup`<form method="post">${hiddenFields({ preview: id })}<div class="controls">
      <button class="primary ${wipes > 0 && 'wipe'}">${answer}${wipes > 0 && `, and wipe ${counted(wipes, 'machine')}`}</button>${cancel}
    </div></form>`,
  );
}

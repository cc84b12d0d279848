/** The sections beside a site's machines. */
import { describeAdoption } from '../api/adoption.ts';
import { describeBox, summarizeDisks } from '../api/hardware.ts';
import { failureOf } from '../api/verdict.ts';
import { formatSize } from '../lib/units.ts';
import { counted } from '../lib/words.ts';
import { ago, badge, card, clipped, type Content, type Item, markup, type Tone, when } from './html.ts';
import { addressesOf, type Download, type SiteModel, type WaitingBox } from './model.ts';
import { describeMatch, find, type Found, searchOf, termsOfBox } from './search.ts';

export const PEER_TITLES = { cluster: 'k3s', hub: 'Hub' };

function readinessOf({ conditions }: SiteModel['pxes'][number]): { tone: Tone; word: string; why?: string } {
  const [failure, ready] = [failureOf(conditions), conditions.find(({ type }) => type === 'Ready')];
  if (failure)
    return {
      tone: 'bad',
      word: failure.reason === 'Refused' ? 'Refused' : 'Not ready',
      why: failure.message,
    };
  if (conditions.some(({ reason }) => reason === 'Conflict')) return { tone: 'warn', word: 'In conflict' };
  return ready?.status === 'True'
    ? { tone: 'good', word: ready.reason }
    : { tone: 'busy', word: 'Preparing', why: ready?.message };
}

export function pxesCard(site: SiteModel): Content {
  const pxes = site.pxes.map((pxe) => ({ ...pxe, ...readinessOf(pxe) }));
  const items = (['bad', 'warn', 'busy', 'good'] as const)
    .flatMap((wanted) => pxes.filter(({ tone }) => tone === wanted))
    .map(({ name, revision, machines, tone, word, why }) => ({
      name,
      aside: badge(tone, word),
      notes: [counted(machines.total, 'machine') + (revision ? ` · revision ${revision}` : ''), why],
    }));
  return card({ id: 'pxes', title: 'PXEs', items, command: `pxelet get pxes${site.flag}` });
}

export function downloadsCard({ downloads, flag }: SiteModel): Content {
  const items = (['failed', 'downloading', 'waiting'] as const).flatMap((wanted) =>
    downloads.filter(({ state }) => state === wanted).map(download),
  );
  return card({
    id: 'downloads',
    title: 'Downloads',
    items,
    command: flag ? `pxelet get pxes -o yaml${flag}` : 'pxelet get assets',
  });
}

function download({ name, state, reason, receivedBytes = 0, totalBytes, percent }: Download): Item {
  if (state !== 'downloading')
    return {
      name,
      aside: state === 'failed' ? badge('bad', 'Failed') : badge('idle', 'Waiting'),
      notes: [reason],
    };
  const [done, whole] = percent === undefined ? [receivedBytes, totalBytes] : [percent, 100];
  const bytes = formatSize(receivedBytes) + (totalBytes ? ` of ${formatSize(totalBytes)}` : '');
  const share = whole ? markup`max="${whole}" value="${done}"` : '';
  return {
    name,
    aside: when(percent === undefined ? bytes : `${percent}%`),
    notes: [markup`<progress aria-label="${name}" ${share}></progress>`],
  };
}

export function conflictsCard({ conflicts, flag }: SiteModel): Content {
  const items = conflicts.map(({ pxe, field, peer, siteValue, peerValue }) => ({
    name: `${pxe}: ${field}`,
    key: `${pxe} ${field} ${peer}`,
    notes: [
      markup`On site: <code>${clipped(siteValue)}</code>`,
      markup`${PEER_TITLES[peer]}: <code>${clipped(peerValue)}</code>`,
    ],
  }));
  const hint = markup`Pick a side with <code>pxelet resolve${flag}</code>.`;
  return card({ id: 'conflicts', title: 'Conflicts', items, command: `pxelet get conflicts${flag}`, hint });
}

/** The box that asked last comes first: it is the one that was just plugged in. */
export const boxesFor = (site: SiteModel, search: string): Found<WaitingBox>[] =>
  find(
    search,
    site.boxes.toSorted((a, b) => b.lastSeen - a.lastSeen),
    ({ mac, hardware }) => termsOfBox([mac], addressesOf(site, [mac]), hardware?.serial),
  );

export function discoveredCard(site: SiteModel, query: URLSearchParams): Content {
  const { at, flag, controls } = site;
  const items = boxesFor(site, searchOf(query)).map(({ item: box, match }): Item => {
    const { mac, arch, firmware, interface: name, lastSeen, hardware, adoption } = box;
    return {
      name: mac,
      aside: lastSeen > 0 && when(ago(lastSeen, at)),
      notes: [
        describeMatch(match),
        hardware && `${describeBox(hardware)} · ${summarizeDisks(hardware)}`,
        [arch, firmware?.toUpperCase(), name && `on ${name}`].filter(Boolean).join(' · '),
        adoption && describeAdoption(mac, adoption),
      ],
      controls: controls?.box(box),
    };
  });
  return card({
    ...{ id: 'discovered', title: 'Waiting boxes', items, held: query.getAll('open') },
    command: `pxelet get discovered${flag}`,
    hint: !controls && markup`No PXE lists these boxes. Add one with <code>pxelet adopt MAC${flag}</code>.`,
  });
}

/** What the rules of the gate judge, and the holds that they give. */
import type { Hold } from '../../api/machine.ts';
import type { Seat, View } from '../boxes/view.ts';
import { isWipe } from '../requests/requests.ts';
import type { Operation, Request, UpgradeRequest, WipeRequest } from '../store/ledger.ts';

/** A request, with the machine and the box that it is for. */
export interface Subject extends Seat {
  request: Request;
}

/** The box's operation, if that carries out this request. */
export function operationFor({ ledger }: View, { box, request }: Subject): Operation | undefined {
  const operation = ledger.operations.get(box.id);
  return operation?.request.id === request.id ? operation : undefined;
}

export type Rule = (view: View, subject: Subject) => Hold | undefined | false;

export const changesSystem = <T extends Pick<Request, 'kind'>>(
  request: T,
): request is T & (WipeRequest | UpgradeRequest) => request.kind === 'Upgrade' || isWipe(request);

/** A hold that can end by itself. */
export const passing = (rule: Hold['rule'], id: string | undefined, message: string): Hold => ({
  ...{ rule, id, message },
  passing: true,
});

/** A hold that needs a person. With an id, its message says how to lift it. */
export function lasting(rule: Hold['rule'], id: string | undefined, why: string, { active }: Seat): Hold {
  const message = id ? `${why}: "pxelet confirm ${active.machine.name}" goes ahead anyway` : why;
  return { rule, id, message, passing: false };
}

export const halted = (id: string, message: string): Hold => ({ rule: 'Halt', id, message, passing: false });

export const isLifted = ({ confirmed }: Request, id: string | undefined): boolean =>
  id !== undefined && confirmed?.includes(id) === true;

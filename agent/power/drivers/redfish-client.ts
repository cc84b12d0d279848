/**
 * Reads and changes the resources of a Redfish service: the login, ETags, and what an error means.
 *
 * It prefers Basic authentication, which leaves no session open if the agent dies. A service has room for only a few.
 */
import type { PowerSpec } from '../../api/power.ts';
import { union } from '../../lib/collections.ts';
import { isRecord } from '../../lib/json.ts';
import { BusyError, type Credentials, isPowerError, PowerError } from './driver.ts';
import { type Answer, redfishHttp, type Request } from './redfish-http.ts';

export const SERVICE_ROOT = '/redfish/v1/';

export interface Link {
  '@odata.id'?: string;
}

export interface Resource<Body> {
  link: string;
  etags: string[];
  body: Body;
}

/** For one call of the driver. */
export interface RedfishClient {
  host: string;
  signal: AbortSignal;
  get<Body>(link: string): Promise<Resource<Body>>;
  /** Runs one of the resource's actions. */
  post(resource: Resource<unknown>, action: string, json: object): Promise<void>;
  patch(resource: Resource<unknown>, json: object): Promise<void>;
}

/** The service's own answer to a request that it has not carried out. */
export class Refusal extends PowerError {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super('refused', message);
  }
}

/** "Status codes": a request whose `If-Match` is wrong, or missing. */
export const PRECONDITION = [412, 428];

/** Messages that come with a 400 or a 500, and mean "not yet": iLO's during POST, iDRAC's, and the base registry's. */
const NOT_YET =
  /UnableToModifyDuringSystemPOST|InvalidOperationForSystemState|SYS518|ResourceInStandby|ResourceInUse/;
const LOGOUT_MS = 5000;

/** The result runs some work with a client, and then closes the session if the service needed one. */
export function redfishService(
  url: URL,
  trust: PowerSpec,
  { username, password }: Credentials,
): <T>(signal: AbortSignal, work: (client: RedfishClient) => Promise<T>) => Promise<T> {
  const { host } = url;
  const basic = Buffer.from(`${username}:${password}`).toString('base64');
  const secrets = [password, basic];
  const quoted = (text: string): string =>
    secrets.reduce((safe, secret) => safe.replaceAll(secret, '[secret]'), text).slice(0, 200);
  const send = redfishHttp(url, trust, quoted);
  const wrongLogin = (): PowerError => new PowerError('credentials', `${host} refuses the login`);
  let needsSession = false;

  function check(answer: Answer): Answer {
    const { status, body } = answer;
    if (status < 300) return answer;
    if (status === 401) throw wrongLogin();
    const cause = quoted(causeOf(body));
    const message = `${host} answers with HTTP ${status}${cause && `: ${cause}`}`;
    if (NOT_YET.test(JSON.stringify(body))) throw new BusyError(message);
    if ([409, 429, 503].includes(status)) throw new PowerError('unavailable', message);
    // A service may have acted although it answers with 500, and a retry could restart the machine twice.
    throw status >= 500 && status !== 501
      ? new PowerError('unanswered', message)
      : new Refusal(status, message);
  }

  /** "Session management". Some services refuse these two requests if they carry an Authorization header. */
  async function openSession(signal: AbortSignal): Promise<{ login: Request['login']; link?: string }> {
    const root = await send({ method: 'GET', link: SERVICE_ROOT }, signal);
    const { Links, SessionService } = root.body as { Links?: { Sessions?: Link }; SessionService?: Link };
    const hidesLink = SessionService !== undefined || root.status === 401;
    const link = Links?.Sessions?.['@odata.id'] ?? (hidesLink && `${SERVICE_ROOT}SessionService/Sessions`);
    if (!link) throw wrongLogin();
    const json = { UserName: username, Password: password };
    const { headers, body } = check(await send({ method: 'POST', link, json }, signal));
    const token = headers['x-auth-token'];
    if (typeof token !== 'string' || !token) throw wrongLogin();
    secrets.push(token);
    needsSession = true;
    return { login: { 'X-Auth-Token': token }, link: headers.location ?? (body as Link)['@odata.id'] };
  }

  return async (signal, work) => {
    let session = needsSession ? await openSession(signal) : undefined;

    async function sendLoggedIn(request: Request): Promise<Answer> {
      const login = session?.login ?? { Authorization: `Basic ${basic}` };
      const answer = await send({ ...request, login }, signal);
      if (answer.status !== 401) return answer;
      if (session) throw new PowerError('unavailable', `${host} has ended the session`);
      session = await openSession(signal).catch((error: unknown) => {
        // Where Basic is on offer, its refusal counts against the account, and so must not be repeated.
        const offersBasic = /basic/i.test(answer.headers['www-authenticate'] ?? '');
        if (offersBasic || isPowerError(error, 'credentials', 'refused')) throw wrongLogin();
        throw error;
      });
      return sendLoggedIn(request);
    }

    /** A request that fails its precondition has done nothing, so the next `If-Match` may be tried. */
    async function change(request: Request, [ifMatch, ...others]: (string | undefined)[]): Promise<void> {
      const answer = await sendLoggedIn({ ...request, ifMatch });
      if (PRECONDITION.includes(answer.status) && others.length > 0) return change(request, others);
      check(answer);
    }

    try {
      return await work({
        host,
        signal,
        async get<Body>(link: string) {
          const answer = check(await sendLoggedIn({ method: 'GET', link }));
          return { link: answer.link, etags: etagsOf(answer), body: answer.body as Body };
        },
        post: ({ etags }, link, json) => change({ method: 'POST', link, json }, [undefined, ...etags, '*']),
        patch: ({ link, etags }, json) => change({ method: 'PATCH', link, json }, [...etags, undefined, '*']),
      });
    } finally {
      if (session?.link) {
        const logout = send(
          { method: 'DELETE', ...session, link: session.link },
          AbortSignal.timeout(LOGOUT_MS),
        );
        // A call that is out of time does not wait for this too. A session that stays open expires.
        await Promise.race([logout.catch(() => undefined), ...(signal.aborted ? [Promise.resolve()] : [])]);
      }
    }
  };
}

/** Services give the ETag in the header or only in the body, and some match it only without `W/`, or without quotes. */
function etagsOf({ headers, body }: Answer): string[] {
  const given = [headers.etag, body['@odata.etag']].filter(
    (etag): etag is string => typeof etag === 'string' && /^[ -~]+$/.test(etag),
  );
  const strong = given.map((etag) => etag.replace(/^W\//, ''));
  return union([...given, ...strong, ...strong.map((etag) => etag.replaceAll('"', ''))]);
}

/** iLO gives only the id of a message, and iLO 4 spells its key differently. */
function causeOf({ error }: Answer['body']): string {
  if (!isRecord(error)) return '';
  const [info] = [error['@Message.ExtendedInfo']].flat();
  const { Message, MessageId, MessageID } = isRecord(info) ? info : {};
  return [Message, MessageId, MessageID, error.message].find((text) => typeof text === 'string') ?? '';
}
